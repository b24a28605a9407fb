about: The unrolling paper's batch size ablation (C.2.2). Exact OT over the largest batch takes seconds a step.
recipe: points_paper
settings: {objective: unrolled}
grid: {data.source: [s_curve, swiss_roll], train.batch_size: [512, 1024, 2048, 4096, 8192], seed: [0, 1, 2]}
