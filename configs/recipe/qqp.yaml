# The text paper's model and settings (its appendix A). Like the authors' code, it regresses the clean embedding.
# The data is NOT the paper's split, QQP-Official, which is not on Hugging Face: imgflow holds out its own pairs here,
# so the scores can't be compared with the paper's. For that split, download train.jsonl, valid.jsonl and test.jsonl
# from the link in the README of Shark-NLP/DiffuSeq into one folder, and set data.source to the folder.
task: text
data: {source: sentence-transformers/quora-duplicates}
model: {name: bert_base}
parametrization: x0
weighting: x0
objective: {name: shortcut, share: 0.25}
optimizer: {name: adamw, lr: 1.0e-4, betas: [0.9, 0.999], weight_decay: 0.1, decay: 1.0}
ema: {half_life: 70600} # a decay of 0.99 at this batch size
train: {steps: 60000, batch_size: 1024, micro_batch: 256}
sample: {solver: euler, steps: 1}
eval: {every: 1000, final_multiple: 4}
