task: images
data: {size: 64, augment: edm, augment_probability: 0.15}
model: {name: unet_auto, dropout: 0.1}
coupling: {name: ot}
optimizer: {name: muon, lr: 3.0e-3, momentum: 0.85, warmup: 6400, decay: 0.5}
ema: {others: [0.25, 4]}
train: {steps: 50000, batch_size: 64, micro_batch: auto}
eval: {every: 2500, n: 5000, select: auto}
