task: fields
model: {name: unet_auto}
optimizer: {name: muon, lr: 4.0e-3, momentum: 0.7, betas: [0.8, 0.95], whitening: 0.4, boost: 3, warmup: 1600, decay: 0.7}
ema: {half_life: 100000}
train: {steps: 20000, batch_size: 32, micro_batch: auto}
# Half precision would drown the weakest scales, and even steps would pass over them.
sample: {steps: 32, grid: karras, precision: fp32}
eval: {every: 2000}
