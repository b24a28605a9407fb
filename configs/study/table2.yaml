about: >-
  Table 2 of the unrolling paper, on CelebA-64. Unrolled rows are detached unless marked, and weights are raw unless
  marked EMA. The paper gives no batch size or optimizer for it; these are the recipe's, at batch 128.
recipe: celeba64
settings: {objective: unrolled, objective.error: field, objective.detach: true, times: uniform, coupling: independent,
  ema.half_life: 0, train.batch_size: 128, sample: {solver: euler, steps: 100, grid: uniform}}
rows:
  field W=1 EMA: {objective.window: 1, ema.half_life: 354700, train.steps: 500000}
  x0 W=2 OT: {parametrization: x0, coupling: ot, train.steps: 500000}
  x0 W=2 OT EMA: {parametrization: x0, coupling: ot, ema.half_life: 354700, train.steps: 500000}
  field W=2: {train.steps: 350000}
  x0 W=1: {parametrization: x0, objective.window: 1, train.steps: 300000}
  x0 W=2: {parametrization: x0, train.steps: 200000}
  x0 W=5 no stop-grad: {parametrization: x0, objective.window: 5, objective.detach: false, train.steps: 200000,
    train.gradient_checkpointing: true}
