about: The unrolling paper's discretisation ablation (C.2.3). The step count rises to 100 over the run.
recipe: points_paper
settings: {objective: unrolled}
grid: {data.source: [s_curve, swiss_roll], seed: [0, 1, 2, 3, 4]}
rows:
  constant: {}
  from 5 steps: {schedule: curriculum, schedule.start: 5}
  from 10 steps: {schedule: curriculum, schedule.start: 10}
  from 25 steps: {schedule: curriculum, schedule.start: 25}
  from 50 steps: {schedule: curriculum, schedule.start: 50}
