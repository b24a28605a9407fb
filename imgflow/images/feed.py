"""From the rows of a data set to what a model trains on and is tried on. Pictures and fields share it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from imgflow.config.schema import Sampling
from imgflow.flow.path import per_sample
from imgflow.images.conditions import PictureCondition
from imgflow.images.data.augment import Augmentation
from imgflow.images.data.holdout import Rows
from imgflow.images.data.partners import Partners
from imgflow.images.editor import complete
from imgflow.images.likelihood import log_prob_given
from imgflow.images.model import ImageModel
from imgflow.models.codecs import Codec
from imgflow.models.conditions import Condition, Label, Numbers
from imgflow.runtime.files import fingerprint
from imgflow.runtime.hardware import upload
from imgflow.runtime.seeds import epoch_indices, seeded
from imgflow.sources.layout import summarise
from imgflow.training.task import Examples, Request

MAX_CLASSES = 2**20
GPU_SHARE = 0.2  # data that takes less of the free memory stays on the GPU


@dataclass(frozen=True)
class Arrays:
    """They have the same rows."""

    pixels: np.ndarray  # N x H x W x C
    labels: np.ndarray | None = None
    partners: Partners | None = None
    values: np.ndarray | None = None
    latents: np.ndarray | None = None  # which then train in place of the pixels. Both these are as in `Encoded`
    targets: np.ndarray | None = None  # of the alignment
    teacher: Callable[[Tensor], Tensor] | None = None  # which makes the targets at each step, where none are stored
    content: str = ""  # a hash of the partners or the values
    input: Mapping[str, Any] = field(default_factory=dict)  # how the partners were read, as in `InputInfo`


class Trial(NamedTuple):
    """Samples in the codec's units. With a picture as the condition, they have a right answer and a trivial one."""

    samples: Tensor
    truth: Tensor | None = None
    trivial: Tensor | None = None


def on_host(array: np.ndarray, rows: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(array[rows]))


class Feed:
    def __init__(
        self,
        model: ImageModel,
        arrays: Arrays,
        rows: Rows,
        augmentation: Augmentation = Augmentation("none", 0.0),  # noqa: B008 (it is a tuple)
        label_dropout: float = 0.0,
    ) -> None:
        self.model, self.arrays, self.rows, self.augmentation = model, arrays, rows, augmentation
        self.device, self.conditions = model.device, dict[str, Condition](model.conditions)
        if model.classes and arrays.labels is not None:
            self.conditions["label"] = Label(model.classes, label_dropout, torch.from_numpy(arrays.labels))
        if isinstance(numbers := self.conditions.get("condition"), Numbers):
            self.conditions["condition"] = replace(numbers, table=torch.as_tensor(arrays.values))
        self.codecs = {"data": model.codec, "partner": model.input_codec}
        self.codecs |= {"latents": model.latents.standard} if model.latents else {}
        self.unseen = rows.held_out if len(rows.held_out) else rows.train

    @property
    def notes(self) -> list[str]:
        """For the run's banner."""
        model, spare = self.model, self.arrays.partners.spare if self.arrays.partners else ()
        notes = [f"condition={model.card.condition['name']}"] if "condition" in self.conditions else []
        notes += ["latents of {} x {} x {}".format(*model.inputs.shape)] if model.vae else []
        notes += [f"the flow starts from the input, with a noise of {model.spread:g}"] if model.spread else []
        return notes + ([f"inputs without a partner, which are not used: {summarise(spare)}"] if spare else [])

    @cached_property
    def protocol(self) -> str:
        """Names the held-out rows, and the task that is set on them."""
        digest = hashlib.sha256()
        for row in self.unseen:
            digest.update(self.arrays.pixels[row].tobytes())
        task = self.model.card.condition["name"], getattr(self.model.condition, "factor", 1)
        return fingerprint(digest.hexdigest(), self.arrays.content, task)

    @cached_property
    def _loaders(self) -> dict[str, Callable[[Tensor], Tensor]]:
        def loader(array: np.ndarray) -> Callable[[Tensor], Tensor]:
            if self.device.type == "cuda" and array.nbytes < GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]:
                resident = torch.from_numpy(np.array(array)).to(self.device)
                return lambda rows: resident[upload(rows, self.device)]
            return lambda rows: upload(on_host(array, rows.numpy()), self.device)

        arrays = self.arrays
        shows_pixels = arrays.latents is None or arrays.teacher or isinstance(self.model.condition, PictureCondition)
        maps = {"latents": arrays.latents, "target": arrays.targets, "data": arrays.pixels if shows_pixels else None}
        loaders = {name: loader(array) for name, array in maps.items() if array is not None}
        if partners := arrays.partners:
            load, where = loader(partners.pixels), torch.from_numpy(partners.rows)
            loaders["partner"] = lambda rows: load(where[rows])
        return loaders

    def _load(self, rows: Tensor) -> dict[str, Tensor]:
        return {name: load(rows).movedim(3, 1) for name, load in self._loaders.items()}

    def examples(self, request: Request) -> Examples:
        examples = self._drawn(request, hide=True)
        return examples._replace(condition=self.model.folded(examples.condition))

    def _drawn(self, request: Request, hide: bool) -> Examples:
        pool = torch.from_numpy(self.rows.held_out if request.held_out else self.rows.train)
        rows = pool[epoch_indices(len(pool), request.seed, request.index * request.size, request.size)[request.rows]]
        augmentation = self.augmentation
        if request.held_out and augmentation.kind == "edm":
            augmentation = augmentation._replace(kind="none")
        noise = request.normal(*self.model.inputs.shape)
        # The order of the draws is part of a run's format.
        draws = [] if augmentation.kind == "edm" else augmentation.draw(request)
        hides = {name: request.chance(condition.dropout * hide) for name, condition in self.conditions.items()}
        loaded, parameters = request.compiled(_prepared)(
            self._load(rows), self.codecs, augmentation, draws or augmentation.draw(request)
        )
        x, classes = loaded["latents" if "latents" in loaded else "data"], list[Tensor]()
        values = self._values(x, rows, self._observed(loaded, request.uniform))
        x = x if "latents" in loaded else self.model.to_flow(x, values)
        for name, condition in self.conditions.items():
            value = values[name]
            values[name] = torch.where(per_sample(hides[name], value), condition.hidden(value), value)
            own = condition.pairing_classes(values[name])
            classes.insert(0, torch.arange(len(x), device=self.device) if own is None else own)
        values |= {"target": loaded["target"]} if "target" in loaded else {}
        if self.arrays.teacher and not request.held_out:
            values["target"] = self.arrays.teacher(self.model.codec.decode(loaded["data"]))
        if parameters is not None:
            # Sampling asks for unchanged pictures, so their noise must stay Gaussian: they pair among themselves.
            values["augment"], classes = parameters, [*classes, parameters.any(1).long()]
        return Examples(x, noise, values, reduce(lambda a, b: a * MAX_CLASSES + b, classes) if classes else None)

    def _observed(self, loaded: dict[str, Tensor], uniform: Callable[..., Tensor]) -> Tensor | None:
        if not isinstance(condition := self.model.condition, PictureCondition):
            return None
        return loaded["partner"] if "partner" in loaded else condition.observe(loaded["data"], uniform)

    def _values(self, x: Tensor, rows: Tensor, observed: Tensor | None) -> dict[str, Tensor]:
        return {
            name: c.value(observed)
            if isinstance(c, PictureCondition) and observed is not None
            else upload(c.for_training(x, rows), self.device)
            for name, c in self.conditions.items()
        }

    def _unseen(self, numbers: range) -> tuple[Tensor, Tensor, Tensor | None, dict[str, Tensor]]:
        """The held-out rows take turns. Each always has the same holes."""
        rows = torch.from_numpy(self.unseen[np.array(numbers) % len(self.unseen)])
        stored, unchanged = self._load(rows), [torch.ones(len(rows), device=self.device)]
        mirrors = self.augmentation.kind == "flip"
        loaded, _ = _prepared(stored, self.codecs, Augmentation("flip" if mirrors else "none", 0), unchanged)
        generators = [seeded(0, "holes", row) for row in rows.tolist()]

        def uniform(*shape: int) -> Tensor:
            return torch.stack([torch.rand(shape, generator=generator) for generator in generators]).to(self.device)

        x, observed = loaded["data" if "data" in loaded else "latents"], self._observed(loaded, uniform)
        return stored.get("data", x), x, observed, self._values(x, rows, observed)

    @torch.no_grad()
    def trials(self, job: ImageModel, numbers: range, sampling: Sampling, seed: int) -> Iterator[Trial]:
        """Samples of those numbers. A model that needs an input gets those of the held-out rows."""
        if not job.needs_input:
            yield from map(Trial, job.generate(numbers, sampling, seed))
            return
        for part in job.batches(numbers):
            _, truth, observed, values = self._unseen(part)
            if isinstance(job.condition, PictureCondition) and observed is not None:
                trivial = job.condition.trivial(values["condition"], truth.shape[1])
                yield Trial(complete(job, observed, values, part, sampling, seed), truth, trivial)
            else:
                velocity = job.velocity_given(values, sampling.guidance)
                yield Trial(job.from_flow(job.solve(velocity, job.noise(seed, part), sampling)), truth)

    def some_samples(self, model: ImageModel, count: int, sampling: Sampling, seed: int) -> Tensor:
        """As data. They may not be finite yet."""
        job = model.for_job(sampling, count, scoring=True)
        samples = torch.cat([trial.samples for trial in self.trials(job, range(count), sampling, seed)])
        return job.pictures(samples.nan_to_num())

    def shown(self, count: int) -> Tensor:
        """What the model will see, as data. Each is right of its input, if that is a picture."""
        request = Request(0, count, slice(None), 0, seeded(0, "preview", device=self.device), held_out=False)
        model, examples = self.model, self._drawn(request, hide=False)
        x = model.from_flow(examples.data, examples.condition)
        if isinstance(model.condition, PictureCondition):
            trivial = model.condition.trivial(examples.condition["condition"], x.shape[1])
            x = torch.stack([trivial, x], 1).flatten(0, 1)[: 2 * math.ceil(count / 2)]
        return model.pictures(x)

    def log_probs(self, numbers: range, seed: int, steps: int | None = None) -> Iterator[Tensor]:
        """Of the held-out rows, given their own conditions."""
        job = self.model.for_likelihood()
        for part in job.batches(numbers):
            data, _, _, values = self._unseen(part)
            yield log_prob_given(job, data, values, part, seed, steps)


def _prepared(
    stored: dict[str, Tensor], codecs: dict[str, Codec], augment: Augmentation, draws: list[Tensor]
) -> tuple[dict[str, Tensor], Tensor | None]:
    """A pair is augmented as one picture of more channels. What a network encoded is stored with its mirror image."""
    found = {name: augment.stored(maps, draws) for name, maps in stored.items() if name in ("latents", "target")}
    found |= {"latents": codecs["latents"].encode(found["latents"])} if "latents" in found else {}
    if not (parts := {name: codecs[name].encode(stored[name]) for name in ("data", "partner") if name in stored}):
        return found, None
    x, parameters = augment(torch.cat(list(parts.values()), 1) if len(parts) > 1 else parts["data"], draws)
    return found | dict(zip(parts, x.split([part.shape[1] for part in parts.values()], 1), strict=True)), parameters
