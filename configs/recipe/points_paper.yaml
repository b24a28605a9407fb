# The unrolling paper's 2D harness. The network, the optimizer and the data's scale are not given there.
defaults: [points, _self_]
model: {width: 128, layers: 3}
optimizer: {name: adamw, lr: 2.0e-3}
train: {steps: 15000, batch_size: 512, validate_every: 500}
eval: {every: 15000, n: 256, final_multiple: 8}
