task: text
model: {name: bert_small, predict: tokens, layout: aligned, target_vocabulary: 1024}
parametrization: x0
objective: {name: shortcut, share: 0.25, levels: 3}
times: {name: logit_normal, mean: 2.5, sigma: 1.0}
optimizer: {name: muon, lr: 2.0e-3, warmup: 6400, decay: 0.4}
ema: {half_life: 10000}
train: {steps: 6000, batch_size: 128}
sample: {solver: euler, steps: 1, temperature: 0.1, blank_penalty: 2.5, keep_penalty: -2.0}
eval: {every: 1000, final_multiple: 4}
