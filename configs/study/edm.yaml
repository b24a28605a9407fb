about: The field against EDM's parametrization, weighting and times, on a small U-Net. Their steps cost the same.
recipe: cifar10_fast
settings: {model: unet_small, model.dropout: 0, optimizer.warmup: 320, ema.others: [], train.batch_size: 16,
  train.steps: 600, eval.every: 600, eval.n: 256, eval.steps: 10, eval.features: dinov2, eval.final_multiple: 0}
grid: {seed: [0, 1]}
rows:
  field: {}
  edm: {parametrization: edm, times: logit_normal, times.mean: -1.2, times.sigma: 1.2}
