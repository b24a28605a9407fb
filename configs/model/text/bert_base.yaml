# BERT-base, which the defaults describe.
model: {}
