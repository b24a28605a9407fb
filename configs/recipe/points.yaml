task: points
model: {name: mlp}
coupling: {name: ot}
objective: {name: flow, share: 0.25, levels: 4, consistency: 6} # the options are for objective=shortcut
optimizer: {name: adamw, lr: 2.0e-3, warmup: 10000, decay: 0.5}
ema: {half_life: 25000}
train: {steps: 5000, batch_size: 256}
sample: {solver: euler, steps: 100}
eval: {every: 5000}
