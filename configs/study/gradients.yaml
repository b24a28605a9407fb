about: The unrolling paper's gradient norms (C.3), for the field and for x0, on a small U-Net.
recipe: digits
settings: {coupling: independent, times: uniform, optimizer.momentum: 0.95,
  train.steps: 300, train.diagnose_every: 300, eval.every: 0}
grid: {parametrization: [field, x0], seed: [0, 1, 2]}
