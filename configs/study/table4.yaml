about: Table 4 of the unrolling paper. It holds the runs of Table 3, so out=runs/table3 reuses them.
recipe: points_paper
settings: {objective: unrolled}
grid:
  data.source: [circle, moons, s_curve, swiss_roll]
  weighting: [uniform, smooth]
  parametrization: [field, x0]
  objective.window: [1, 2, 3, 5]
  seed: [0, 1, 2, 3, 4]
