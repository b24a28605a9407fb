about: Table 5 of the unrolling paper. The field error against consistency, sampled in 1, 2 and 5 steps.
recipe: points_paper
settings: {eval.final_steps: [1, 2, 5]}
grid: {data.source: [s_curve, swiss_roll], seed: [0, 1, 2, 3, 4]}
rows:
  NELBO-field constant W=1: {objective: unrolled, objective.error: field, objective.window: 1}
  NELBO-field constant W=2: {objective: unrolled, objective.error: field, objective.window: 2}
  NELBO-field constant W=3: {objective: unrolled, objective.error: field, objective.window: 3}
  NELBO-field geometric W=1: {objective: unrolled, objective.error: field, objective.window: 1, schedule: geometric}
  NELBO-field geometric W=2: {objective: unrolled, objective.error: field, objective.window: 2, schedule: geometric}
  NELBO-field geometric W=3: {objective: unrolled, objective.error: field, objective.window: 3, schedule: geometric}
  consistency geometric W=2: {objective: consistency, objective.window: 2, schedule: geometric}
  consistency geometric W=3: {objective: consistency, objective.window: 3, schedule: geometric}
  consistency-detached geometric W=2: {objective: consistency, objective.window: 2, objective.detach: true, schedule: geometric}
  consistency-detached geometric W=3: {objective: consistency, objective.window: 3, objective.detach: true, schedule: geometric}
