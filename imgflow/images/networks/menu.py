"""The networks that `model=` can name."""

from collections.abc import Callable
from functools import partial

from imgflow.images.networks.dit import DiT
from imgflow.images.networks.unet import AutoUNet, UNet
from imgflow.models.backbones import Backbone

BACKBONES: dict[str, Callable[..., Backbone]] = {
    "unet35m": partial(UNet, channels=(128, 256, 256, 256), attention=(16,)),
    "unet_large": partial(UNet, channels=(256, 256, 256), layers=4, attention=(16,)),
    "unet_small": partial(UNet, channels=(32, 64, 64), layers=1),
    "unet_tiny": partial(UNet, channels=(32, 32), layers=1),
    "unet_auto": AutoUNet,
    "dit_tiny": partial(DiT, width=192, depth=6),
    "dit_s": partial(DiT, width=384, depth=12),
    "dit_b": partial(DiT, width=768, depth=12),
    "dit_xl": partial(DiT, width=1152, depth=28),
    "pretrained": UNet,  # that of the diffusers DDPM which `init_from` names
}
