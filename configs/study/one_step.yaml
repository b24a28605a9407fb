about: The one-step objectives against flow matching, on 2D data with OT.
recipe: points
settings: {eval.n: 256, eval.final_multiple: 8, eval.final_steps: [1, 100]}
grid: {data.source: [s_curve, swiss_roll], seed: [0, 1, 2]}
rows:
  flow: {}
  shortcut: {objective: shortcut}
  meanflow: {objective: meanflow}
