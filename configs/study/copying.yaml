about: When a small U-Net starts to copy 200 CIFAR-10 pictures, and what holds that off.
recipe: images
settings: {data.source: cifar10, data.limit: 200, data.size: 16, model: unet_small, optimizer.momentum: 0.95,
  optimizer.warmup: 1000, optimizer.decay: 0, ema.others: [], train.batch_size: 32, train.steps: 3000,
  eval.every: 500, eval.n: 128, eval.steps: 10, eval.features: pixels}
rows:
  plain: {data.augment: none, model.dropout: 0}
  augmentation and dropout: {}
