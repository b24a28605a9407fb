# A shortcut model (Frans et al. 2025). This recipe's FID is not measured.
task: images
data: {source: celeba, size: 64, crop: celeba140, augment: flip}
model: {name: unet35m, dropout: 0.1}
objective: {name: shortcut}
optimizer: {name: adamw, lr: 1.0e-4, betas: [0.9, 0.999], weight_decay: 0.1}
ema: {half_life: 177000}
train: {steps: 400000, batch_size: 256, micro_batch: auto}
eval: {every: 10000, n: 10000, final_multiple: 5}
