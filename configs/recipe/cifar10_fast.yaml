# The settings that got good soonest on a small U-Net: see docs/measurements.md. This recipe's FID is not measured.
task: images
data: {source: cifar10, size: 32, augment: flip}
model: {name: unet35m, dropout: 0.1}
coupling: {name: ot}
optimizer: {name: muon, momentum: 0.7, betas: [0.8, 0.95], whitening: 0.4, boost: 3, warmup: 12800, decay: 0.7}
ema: {half_life: 250000, others: [0.25, 4]}
train: {steps: 40000, batch_size: 128, micro_batch: auto}
eval: {every: 4000, n: 10000, final_multiple: 5}
