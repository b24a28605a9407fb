# The U-Net of the diffusers DDPM that init_from names.
model: {}
