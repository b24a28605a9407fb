# The widths and depth of the network that EDM and Meta train on CIFAR-10.
model: {channels: [256, 256, 256], layers: 4, attention: [16]}
