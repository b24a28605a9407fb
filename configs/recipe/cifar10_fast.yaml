# The settings that got good soonest on a small U-Net: see docs/performance.md. This recipe's FID is not measured.
task: images
data: {source: cifar10, size: 32, augment: flip}
model: {name: unet35m, dropout: 0.1}
coupling: {name: ot}
optimizer: {name: muon, lr: 3.0e-3, momentum: 0.85, warmup: 12800, decay: 0.5}
ema: {half_life: 250000, others: [0.25, 4]}
train: {steps: 40000, batch_size: 128, micro_batch: auto}
eval: {every: 4000, n: 10000, final_multiple: 5}
