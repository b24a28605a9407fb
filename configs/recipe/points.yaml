task: points
model: {name: mlp, width: 96, layers: 5} # depth, and Muon, sharpen the jumps of a one-step map
coupling: {name: ot}
objective: {name: flow, shortcut: {share: 0.25, levels: 4, consistency: 12}}
optimizer: {name: muon, lr: 6.0e-3, warmup: 10000, decay: 0.5}
ema: {half_life: 25000}
train: {steps: 5000, batch_size: 256}
sample: {solver: euler, steps: 100}
