data: {size: 64, augment: flip}
model: {name: unet35m, dropout: 0.1}
coupling: {name: ot}
optimizer: {name: muon, lr: 1.0e-3, warmup: 32000, decay: 0.2}
train: {steps: 50000, batch_size: 64}
eval: {every: 2500, n: 5000}
