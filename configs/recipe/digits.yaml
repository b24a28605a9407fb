data: {source: digits, size: 8}
model: {name: unet_tiny}
coupling: {name: ot}
optimizer: {name: muon, lr: 3.0e-3, warmup: 2000, decay: 0.4}
ema: {half_life: 2000}
train: {steps: 600, batch_size: 64, log_every: 25}
sample: {steps: 16}
eval: {every: 300, n: 256, features: pixels}
