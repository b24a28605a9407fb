recipe: points
task: points
seed: 0
init_from: null
parametrization: field
weighting: uniform
model: {name: mlp, width: 16, layers: 2, dropout: 0.0}
condition: {name: none}
objective: {name: flow, variance: 0.0, variance_estimate: exponential, variance_rate: 4.0}
coupling: {name: ot, group: null}
times: {name: uniform, stratified: true}
schedule: {name: constant, steps: 100}
optimizer:
  name: muon
  lr: 0.006
  betas: [0.9, 0.99]
  weight_decay: 0.0
  warmup: 0
  decay: 0.5
  clip: 1.0
  momentum: 0.95
  whitening: 0.0
  boost: 1.0
data: {source: s_curve, noise: auto, limit: null}
ema:
  half_life: 25000.0
  ramp: 0.05
  others: [4.0]
train: {steps: 4, minutes: null, max_minutes: null, batch_size: 8, micro_batch: null,
  precision: fp32, compile: auto, cuda_graph: false, gradient_checkpointing: false,
  log_every: 100, validate_every: 1000, diagnose_every: 2000, checkpoint_every: 0,
  checkpoint_minutes: 10.0, keep_checkpoints: 2}
sample: {solver: euler, steps: 4, grid: uniform, guidance: 0.0, precision: auto}
eval:
  every: 5000
  n: 8
  steps: null
  final_multiple: 1
  final_steps: []
