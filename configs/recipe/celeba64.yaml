# The settings of cifar10, on CelebA's official training split. This recipe's FID is not measured.
defaults: [cifar10, _self_]
data: {source: celeba, size: 64, crop: celeba140}
