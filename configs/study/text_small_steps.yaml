about: >-
  The shortcut model against plain flow matching at one step and at many, on a budget for a CPU: in the paper's
  formulation on the small network, and as text_small. Give data.source.
settings: {train.steps: 1000, eval.every: 1000, eval.n: 64, eval.final_multiple: 16, eval.final_steps: [1, 4, 16]}
rows:
  paper, flow matching: &paper {recipe: qqp, model: bert_small, model.embedding: 64, train.batch_size: 64, optimizer: muon,
    optimizer.lr: 3.0e-3, optimizer.decay: 0.4, optimizer.warmup: 3200, ema.half_life: 5000, objective: flow}
  paper, shortcut: {<<: *paper, objective: shortcut}
  text_small, flow matching: {recipe: text_small, objective: flow, train.batch_size: 64}
  text_small, shortcut: {recipe: text_small, train.batch_size: 64}
