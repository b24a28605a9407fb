about: Table 1 of the unrolling paper. The field against the x0 parametrization, with windows of 1 and 2.
recipe: points_paper
settings: {objective: unrolled}
grid: {data.source: [circle, moons, s_curve, swiss_roll], seed: [0, 1, 2, 3, 4]}
rows:
  field W=1: {parametrization: field, objective.window: 1}
  field W=2: {parametrization: field, objective.window: 2}
  x0 W=1: {parametrization: x0, objective.window: 1}
  x0 W=2: {parametrization: x0, objective.window: 2}
