# The settings of EDM (Karras et al. 2022: FID 1.97 with 56M parameters). This recipe's own FID is not measured.
task: images
data: {source: cifar10, size: 32, augment: edm, augment_probability: 0.12}
model: {name: unet35m, dropout: 0.13}
parametrization: edm
times: {name: logit_normal, mean: -1.2, sigma: 1.2}
optimizer: {name: adamw, lr: 1.0e-3, betas: [0.9, 0.999], warmup: 10000000, clip: 0}
ema: {half_life: 500000, others: [0.25, 4]}
train: {steps: 390625, batch_size: 512, micro_batch: auto} # 200M images
sample: {solver: heun, steps: 18, grid: karras}
eval: {every: 20000, n: 10000, final_multiple: 5}
