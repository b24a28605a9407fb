# EDM's settings for faces (Karras et al. 2022: FID 2.39 on FFHQ at 64x64). This recipe's own FID is not measured.
defaults: [cifar10_edm, _self_]
data: {source: celeba, size: 64, crop: celeba140, augment_probability: 0.15}
model: {dropout: 0.05}
optimizer: {lr: 2.0e-4}
train: {steps: 781250, batch_size: 256}
sample: {steps: 40}
eval: {every: 40000}
