from copy import deepcopy

import pytest
import torch
from diffusers import UNet2DModel

from imgflow.images.networks.layers import Dropout, speed_up
from imgflow.images.networks.unet import UNet, unet_config


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_the_faster_layers_give_the_stock_gradient(half, tolerance):
    stock = UNet2DModel(**unet_config(UNet((16, 32), 1, (4,)), (3, 8, 8)))
    speed_up(fast := deepcopy(stock))
    x, t, gradients = torch.randn(4, 3, 8, 8), torch.rand(4), []
    for unet in (stock.train(), fast.train()):
        with torch.autocast("cpu", torch.bfloat16, half and unet is fast):
            loss = (unet(x, t).sample - x).square().mean()
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(unet.parameters()))]))
    assert torch.dist(*gradients) < tolerance * gradients[0].norm()


def test_dropout_masks_its_share_independently_and_keeps_the_mean():
    x = torch.ones(7, 33, 31, 31)
    out = Dropout(0.3)(x)
    assert out.mean().item() == pytest.approx(1, abs=0.01)
    dropped = (out == 0).float()
    assert dropped.mean((0, 2, 3)).tolist() == pytest.approx([0.3] * 33, abs=0.025)
    assert (dropped[:, 1:] * dropped[:, :-1]).mean().item() == pytest.approx(0.09, abs=0.005)
    assert Dropout(0.3).eval()(x) is x
