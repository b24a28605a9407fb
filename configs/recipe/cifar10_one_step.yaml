# MeanFlow, with the times, weighting and augmentation of Geng et al. 2025 for CIFAR-10. This recipe's own FID is not measured.
task: images
data: {source: cifar10, size: 32, augment: edm, augment_probability: 0.12}
model: {name: unet35m, dropout: 0.2}
objective: {name: meanflow}
optimizer: {name: adamw, lr: 6.0e-4, betas: [0.9, 0.999], warmup: 10000000}
ema: {half_life: 14000000}
train: {steps: 800000, batch_size: 1024, micro_batch: auto}
eval: {every: 10000, n: 10000, final_multiple: 5}
