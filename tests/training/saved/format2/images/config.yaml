recipe: digits
task: images
seed: 0
init_from: null
parametrization: field
weighting: uniform
model:
  name: unet_tiny
  channels: [8]
  layers: 1
  attention: []
  dropout: 0.0
  time_scale: 20
condition: {name: none}
objective: {name: shortcut, share: 0.25, levels: 4, teacher: ema, continuous: false,
  consistency: 6.0}
coupling: {name: ot, group: null}
times: {name: logit_normal, mean: 0.0, sigma: 1.0, stratified: true}
schedule: {name: constant, steps: 100}
optimizer:
  name: muon
  lr: 0.006
  betas: [0.9, 0.99]
  weight_decay: 0.0
  warmup: 0
  decay: 0.4
  clip: 1.0
  momentum: 0.85
  whitening: 0.4
  boost: 3.0
data: {subset: null, format: null, splits: auto, quoted: null, range: null, skip_bad: false,
  source: digits, size: 8, channels: null, crop: center, limit: 40, augment: edm,
  augment_probability: 0.12, labels: true, label_column: null, label_dropout: 0.1,
  group_duplicates: true}
ema:
  half_life: 2000.0
  ramp: 0.05
  others: []
train: {steps: 4, minutes: null, max_minutes: null, batch_size: 8, micro_batch: null,
  precision: fp32, compile: auto, cuda_graph: false, gradient_checkpointing: false,
  log_every: 50, validate_every: 1000, diagnose_every: 1000, checkpoint_every: 0,
  checkpoint_minutes: 10.0, keep_checkpoints: 2}
sample: {solver: euler, steps: 1, grid: dyadic, guidance: 0.0, precision: auto}
eval:
  every: 550
  n: 8
  steps: null
  final_multiple: 1
  final_steps: []
  features: pixels
  weights: null
  select: distance
