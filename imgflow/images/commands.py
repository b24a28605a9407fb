"""`imgflow sample` and `prepare` for images. A function's keyword arguments are its command's keys."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from torch import Tensor

from imgflow.config.values import Help
from imgflow.images.data.audit import findings
from imgflow.images.data.dataset import subset
from imgflow.images.evaluation import evaluate, evaluate_samples
from imgflow.images.metrics.features import DISTANCES, extractor, stored_batches
from imgflow.images.metrics.scoring import SHOWN, Scorer
from imgflow.images.model import ImageModel
from imgflow.images.networks.pretrained import open_ddpm
from imgflow.images.options import Edit, SampleOptions
from imgflow.images.output import Writer, deliver, write_array, write_grid, write_picture
from imgflow.images.planning import plan_outputs
from imgflow.images.sizing import latent_defaults
from imgflow.images.task import ImageTask
from imgflow.runtime.files import new_file
from imgflow.runtime.ranks import alone
from imgflow.training.spec import ModelContext, Seed, TaskSpec, Word, Writes

WRITERS: dict[str, Writer] = {".png": write_grid, ".npz": write_array}


def sample(
    context: ModelContext[ImageModel],
    out: Annotated[Path, Writes(tuple(WRITERS), folder=True)],
    how: Edit,
    n: Annotated[int | None, Help("", least=1)] = None,
    seed: Seed = 0,
    label: Word = "",
    input: str = "",
    mask: str = "",
) -> None:
    outputs = plan_outputs(
        context.model, SampleOptions(n, seed, label or None, input or None, mask or None, how), default=64
    )
    writers: dict[str, Writer] = WRITERS | ({".png": _write_alone} if input and len(outputs.names) == 1 else {})
    deliver(outputs, context.sampling, out, context.ranks, writers, (".png", write_picture))


def _write_alone(images: Tensor, path: Path) -> None:
    with new_file(path) as partial:
        write_picture(images[0], partial)


def audit(task: ImageTask, out: Path) -> list[str]:
    """What was found, in lines. Writes a grid of what the model will see."""
    shown = task.feed.shown(min(SHOWN, len(task.rows.train)))
    grid = write_grid(shown, out, min(8, len(shown)) if task.model.needs_input else None)
    return [*findings(task.images), *_reconstructions(task), f"preview     {grid}"]


def _reconstructions(task: ImageTask) -> Iterator[str]:
    """What is lost in the autoencoder is the least distance that a model of its latents can have."""
    if (latents := task.model.latents) and task.config.eval.every:
        codec, device, settings = task.model.codec, task.ranks.device, task.config.eval
        rows = task.rows.train[subset(len(task.rows.train), settings.n)]
        network = extractor(settings.features, settings.weights, max(task.data.sides), device)
        name = DISTANCES[network.name]
        scorer = Scorer(network, task.real, len(rows), alone(device), [name])

        def distance(change: Callable[[Tensor], Tensor]) -> float:
            return float(scorer.score(map(change, stored_batches(task.images.pixels, rows))).scores()[name])

        decoded = distance(lambda x: codec.decode(latents.decode(latents.encode(codec.encode(x.to(device))))))
        plain = distance(lambda x: x)
        yield f"autoencoder {name} {decoded:.4g} for {len(rows):,} reconstructions, and {plain:.4g} for their originals"


SPEC = TaskSpec(
    ImageModel,
    ImageTask,
    sample,
    evaluate,
    evaluate_samples,
    owns_samples=lambda samples, reference: True,
    audit=audit,
    curves=(*DISTANCES.values(), "kid", "copied", "psnr"),
    open_pipeline=open_ddpm,
    data_defaults=latent_defaults,
)
