about: The rows of the unrolling paper's Table 5 that its claim for consistency rests on.
recipe: points_paper
settings: {eval.final_steps: [1, 2, 5]}
grid: {data.source: [s_curve, swiss_roll], seed: [0, 1, 2, 3, 4]}
rows:
  NELBO-field constant W=1: {objective: unrolled, objective.error: field, objective.window: 1}
  NELBO-field constant W=2: {objective: unrolled, objective.error: field}
  NELBO-field geometric W=2: {objective: unrolled, objective.error: field, schedule: geometric}
  consistency geometric W=2: {objective: consistency, schedule: geometric}
  consistency-detached geometric W=2: {objective: consistency, objective.detach: true, schedule: geometric}
