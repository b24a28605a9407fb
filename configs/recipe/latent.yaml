# A new run lowers the size and the length for small data, and on a GPU takes dit_b for large data.
task: images
data: {size: 256, vae: stabilityai/sd-vae-ft-mse, augment: flip}
model: {name: dit_s}
coupling: {name: ot}
times: {name: logit_normal, sigma: 1.0, shift_above: 4096}
optimizer: {name: muon, momentum: 0.9, warmup: 6400, decay: 0.7}
ema: {half_life: 100000}
train: {steps: 40000, batch_size: 128, micro_batch: auto}
eval: {every: 4000, n: 2048, select: auto}
# Decoding is dear on a CPU, so evaluations are few and small.
cpu:
  data: {size: 128}
  model: {name: dit_tiny}
  optimizer: {warmup: 1600}
  train: {steps: 12000, batch_size: 32}
  eval: {every: 6000, n: 128}
