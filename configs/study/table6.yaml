about: Table 6 of the unrolling paper. The state error against backward consistency, read as eq. 49.
recipe: points_paper
settings: {schedule: geometric, eval.final_steps: [1, 2, 5]}
grid: {data.source: [s_curve], seed: [0, 1, 2, 3, 4]}
rows:
  NELBO geometric W=2: {objective: unrolled}
  backward consistency geometric W=2: {objective: consistency, objective.anchor: last}
