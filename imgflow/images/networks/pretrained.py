"""An unconditional diffusers DDPM in pixel space, opened as a flow model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import diffusers
import torch

from imgflow.config.schema import Sampling
from imgflow.errors import UserError
from imgflow.images.data.audit import ImageInfo
from imgflow.images.model import ImageModel
from imgflow.images.networks.unet import UNet
from imgflow.models.card import PIPELINE, Card
from imgflow.models.weights import copy_weights
from imgflow.runtime.files import read_json
from imgflow.runtime.hub import download, fetching

PIPELINES = ("DDPMPipeline", "DDIMPipeline", "PNDMPipeline")
SCHEDULERS = ("DDPMScheduler", "DDIMScheduler", "PNDMScheduler")
PREDICTIONS = ("epsilon", "v_prediction", "sample")
MAX_SIGMA, MAX_EPSILON_SIGMA = 1e4, 200.0


def open_ddpm(folder: Path, repo: str | None, device: torch.device) -> ImageModel:
    """`folder` holds at least the JSON files. The weights of a Hub `repo` are fetched once it is known to fit."""
    name, index = repo or folder, read_json(folder / PIPELINE)
    kinds = index.get("_class_name"), index.get("scheduler", [None])[-1]
    if kinds[0] not in PIPELINES or kinds[1] not in SCHEDULERS:
        raise UserError(
            f"{name} is a {kinds[0]} with a {kinds[1]}. imgflow opens its own models, and unconditional DDPMs in "
            f"pixel space ({', '.join(PIPELINES)})."
        )
    # Early pipelines have no subfolders.
    unet_at, scheduler_at = (f"{part}/" if (folder / part).is_dir() else "" for part in ("unet", "scheduler"))
    config = read_json(folder / unet_at / "config.json")
    if (
        config.get("num_class_embeds")
        or config.get("class_embed_type")
        or config.get("time_embedding_type") == "learned"
    ):
        raise UserError(
            f"{name} is class-conditional or has a learned time embedding, so it can't be opened as a flow."
        )
    for suffix in ("safetensors", "bin") if repo else ():
        weights = f"{unet_at}diffusion_pytorch_model.{suffix}"
        if (download(str(repo), [weights]) / weights).exists():
            break
    with fetching(str(name)):
        unet = diffusers.UNet2DModel.from_pretrained(folder / unet_at, low_cpu_mem_usage=False)
        scheduler = diffusers.DDPMScheduler.from_config(read_json(folder / scheduler_at / "scheduler_config.json"))
    if (prediction := scheduler.config.prediction_type) not in PREDICTIONS:
        raise UserError(f"{name} has the prediction_type {prediction}. imgflow knows {', '.join(PREDICTIONS)}.")
    ddpm = {"log_sigmas": _log_sigmas(scheduler), "prediction": prediction}
    if kinds[1] != "PNDMScheduler":  # which never clips
        ddpm |= _limits(scheduler)
    model = ImageModel(_card(unet, ddpm), device, unet)
    copy_weights(unet, model.denoiser.network.get_submodule("unet"))
    return model


def _log_sigmas(scheduler: "diffusers.DDPMScheduler") -> list[float]:
    """Of the levels that are sampled.

    An error in a predicted noise is `sigma` times as large in the picture, and a cosine schedule ends at a `sigma` of
    20,000. So such a network starts at about the level at which the linear schedule ends. The other kinds start at
    the first level that is as good as pure noise.
    """
    sigmas = (1 / scheduler.alphas_cumprod.double() - 1).sqrt()
    if scheduler.config.prediction_type == "epsilon":
        sigmas = sigmas[sigmas < MAX_EPSILON_SIGMA]
    levels: list[float] = sigmas[: (sigmas < MAX_SIGMA).sum() + 1].clamp_max(MAX_SIGMA).log().tolist()
    return levels


def _limits(scheduler: "diffusers.DDPMScheduler") -> dict[str, float]:
    config = scheduler.config
    if config.thresholding:
        return {"clip": config.sample_max_value, "quantile": config.dynamic_thresholding_ratio}
    return {"clip": config.clip_sample_range} if config.clip_sample else {}


def _card(unet: "diffusers.UNet2DModel", ddpm: dict[str, Any]) -> Card[ImageInfo]:
    config, time_scale = unet.config, len(ddpm["log_sigmas"])
    size = [config.sample_size] * 2 if isinstance(config.sample_size, int) else list(config.sample_size)
    levels = enumerate(config.down_block_types)
    attention = tuple(size[0] >> level for level, kind in levels if "Attn" in kind)
    settings = UNet(tuple(config.block_out_channels), config.layers_per_block, attention, time_scale=time_scale)
    return Card(
        task="images",
        network={"name": "pretrained", **json.loads(json.dumps(asdict(settings)))},  # lists, as in a saved card
        parametrization="ddpm",
        min_step=None,
        sampling=asdict(Sampling("multistep", 20, "log_sigma")),
        data={"shape": [config.in_channels, *size], "classes": []},
        ddpm=ddpm,
    )
