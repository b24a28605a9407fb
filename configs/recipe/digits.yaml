task: images
data: {source: digits, size: 8}
model: {name: unet_tiny}
coupling: {name: ot}
objective: {name: flow, shortcut: {share: 0.25, levels: 4, consistency: 6}}
times: {name: logit_normal, sigma: 1.0}
optimizer: {name: muon, lr: 6.0e-3, momentum: 0.85, warmup: 2000, decay: 0.4}
ema: {half_life: 2000}
train: {steps: 1100, batch_size: 64, log_every: 50, diagnose_every: 1000}
sample: {steps: 16}
eval: {every: 550, n: 512, features: pixels}
