about: The unrolling paper's window ablation (D), with and without OT.
recipe: points_paper
settings: {objective: unrolled}
grid:
  data.source: [s_curve, swiss_roll]
  coupling: [ot, independent]
  parametrization: [field, x0]
  objective.window: [1, 2, 3, 5, 10]
  seed: [0, 1, 2]
