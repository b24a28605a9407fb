# The settings of Meta's flow_matching (FID 2.07 with a larger network). This recipe's own FID is not measured.
task: images
data: {source: cifar10, size: 32, augment: flip}
model: {name: unet35m, dropout: 0.3}
coupling: {name: ot, group: 128}
times: {name: logit_normal, mean: -1.2, sigma: 1.2}
optimizer: {name: adamw, lr: 1.0e-4, betas: [0.9, 0.95], weight_decay: 0.01}
ema: {half_life: 354700, others: [0.25, 4]} # a decay of 0.999 at this batch size
train: {steps: 175800, batch_size: 512, micro_batch: auto} # 1,800 epochs
sample: {solver: heun, steps: 50, grid: karras}
eval: {every: 10000, n: 10000, final_multiple: 5}
