"""Training steps of imgflow's transformer, beside diffusers' DiTTransformer2DModel.

usage: python scripts/bench/transformer.py [--model dit_tiny] [--shape 4 16] [--batch 32] [--precision bf16 fp32]

Both have the same width, depth, heads and patch, and get the same batch with labels, the same autocast and the same
fused AdamW. They take turns, and the medians count. On a CPU the time is the process's own, summed over its threads.
"""

import argparse
import statistics
import time

import torch
from diffusers import DiTTransformer2DModel

from imgflow.images.networks.menu import BACKBONES
from imgflow.models.backbones import Inputs
from imgflow.models.conditions import Size
from imgflow.runtime.hardware import DTYPES, default_device, keep_freed_memory

CLASSES, WARM_UPS = 10, 2


def sides(model, channels, side):
    """Each network, and how it is called."""
    backbone = BACKBONES[model]()
    ours = backbone.build(Inputs((channels, side, side), False, {"label": Size("classes", CLASSES)}))
    peer = DiTTransformer2DModel(
        num_attention_heads=backbone.head_count,
        attention_head_dim=backbone.width // backbone.head_count,
        in_channels=channels,
        num_layers=backbone.depth,
        sample_size=side,
        patch_size=ours.patch,
        num_embeds_ada_norm=CLASSES,
    )
    return {
        "diffusers": (peer, lambda x, t, label: peer(x, 1000 * t, label).sample),
        "imgflow": (ours, lambda x, t, label: ours(x, t, torch.zeros_like(t), label=label)),
    }


def timed_step(network, call, batch, precision):
    x, t, label, target = batch
    optimizer = torch.optim.AdamW(network.to(x.device).parameters(), 1e-4, fused=True)

    def clock():
        if x.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() if x.is_cuda else time.process_time()

    def step():
        start = clock()
        with torch.autocast(x.device.type, torch.bfloat16, DTYPES[precision] == torch.bfloat16):
            output = call(x, t, label)
        (output.float() - target).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return clock() - start

    return step


def random_batch(n, channels, side):
    x, target = torch.randn(2, n, channels, side, side)
    return [part.to(default_device()) for part in (x, torch.rand(n), torch.randint(CLASSES, (n,)), target)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="dit_tiny", choices=[name for name in BACKBONES if name.startswith("dit")])
    parser.add_argument("--shape", type=int, nargs=2, default=(4, 16), metavar=("CHANNELS", "SIDE"))
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--precision", nargs="+", default=["bf16", "fp32"], choices=["bf16", "fp32"])
    parser.add_argument("--turns", type=int, default=10)
    args = parser.parse_args()
    keep_freed_memory()  # as in a run, and for both sides
    batch = random_batch(args.batch, *args.shape)
    for precision in args.precision:
        networks = sides(args.model, *args.shape)
        steps = [timed_step(*side, batch, precision) for side in networks.values()]
        turns = [[step() for step in steps] for _ in range(WARM_UPS + args.turns)][WARM_UPS:]
        medians = [statistics.median(seconds) for seconds in zip(*turns, strict=True)]
        for (name, (network, _)), seconds in zip(networks.items(), medians, strict=True):
            size = sum(weight.numel() for weight in network.parameters()) / 1e6
            print(f"{precision} {name}: {size:.2f}M parameters, {seconds:.4f} s a step, {medians[0] / seconds:.2f}x")


if __name__ == "__main__":
    main()
