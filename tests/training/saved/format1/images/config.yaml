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
  time_scale: 1000
objective: {name: shortcut, share: 0.125, levels: 7, teacher: ema, continuous: false,
  consistency: 1.0}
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
  momentum: 0.95
data: {source: digits, size: 8, channels: null, crop: center, limit: 40, augment: none,
  labels: true, label_dropout: 0.1, skip_bad: false}
ema: {half_life: 2000.0, ramp: 0.05}
train: {steps: 4, minutes: null, max_minutes: null, batch_size: 8, micro_batch: null,
  precision: fp32, compile: auto, gradient_checkpointing: false, log_every: 50, validate_every: 1000,
  diagnose_every: 1000, checkpoint_every: 0, checkpoint_minutes: 10.0, keep_checkpoints: 2}
sample: {solver: euler, steps: 1, grid: dyadic, guidance: 0.0}
eval:
  every: 550
  n: 8
  steps: null
  final_multiple: 1
  final_steps: []
  features: pixels
  weights: null
