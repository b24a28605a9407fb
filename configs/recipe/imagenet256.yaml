# LightningDiT's batch, optimizer, times and length, with REPA's alignment. This recipe's FID is not measured.
task: images
data: {source: ILSVRC/imagenet-1k, size: 256, vae: stabilityai/sd-vae-ft-mse, augment: flip, labels: true}
model: {name: dit_xl}
# Cached, the tokens would take a terabyte.
align: {name: dinov2, encoder: facebook/dinov2-base, cache: false}
times: {name: logit_normal, sigma: 1.0, shift_above: 4096}
optimizer: {lr: 2.0e-4, betas: [0.9, 0.95]}
ema: {half_life: 7100000}
train: {steps: 80000, batch_size: 1024, micro_batch: auto}
sample: {steps: 50}
eval: {every: 10000, n: 10000, final_multiple: 5}
