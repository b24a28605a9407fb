"""Settings that are each valid, and that cannot work together."""

import inspect
from collections.abc import Iterator
from typing import Any

from imgflow import flow
from imgflow.config.resolve import Config
from imgflow.errors import UserError
from imgflow.flow.objective import Regularised
from imgflow.flow.unrolled import Windowed


def check(config: Config) -> None:
    for reason in (*_general(config), *_of_objective(config), *_of_text(config)):
        raise UserError(reason)


def _general(config: Config) -> Iterator[str]:
    train, coupling = config.train, config.coupling.build()
    if not train.steps and not train.minutes:
        yield "The run has no length. Set train.steps or train.minutes."
    if coupling.group and not coupling.pairs and "coupling.group" in config.given:
        yield "coupling.group has no effect with coupling=independent. Choose ot or sinkhorn."
    if config.general.parametrization == "ddpm" and not config.general.init_from:
        yield "parametrization=ddpm belongs to a pretrained DDPM. Name one with init_from."
    if config.sample.solver == "fitted":
        yield "sample.solver=fitted is made by `imgflow tune`, after training."
    if config.general.parametrization == "direct" and config.sample.solver != "euler":
        yield "parametrization=direct has no instantaneous field, so it needs sample.solver=euler."
    if getattr(config.data, "augment", None) == "edm" and config.model.own and not _takes(config.model.kind, "augment"):
        yield "data.augment=edm needs a network whose forward takes `augment`. Add it, or set data.augment=flip."
    hides_condition = (getattr(config.data, "labels", False) and config.data.label_dropout) or getattr(
        config.data, "source_dropout", 0
    )
    if config.sample.guidance and not hides_condition:
        yield "sample.guidance needs data.labels=true for images, or data.source_dropout above 0 for text."


def _takes(network: Any, argument: str) -> bool:
    found = inspect.getfullargspec(network.forward)
    return bool(found.varkw) or argument in (*found.args, *found.kwonlyargs)


def _of_objective(config: Config) -> Iterator[str]:
    objective, name = config.objective.build(), f"objective={config.objective.name}"
    direct = config.general.parametrization == "direct"
    if isinstance(objective, Windowed) and objective.window > (most := config.schedule.build().max_window):
        yield f"objective.window={objective.window} is longer than the whole path, which has {most} steps."
    if isinstance(objective, flow.Shortcut | flow.MeanFlow):
        if direct:
            yield f"{name} also learns at d = 0, where parametrization=direct is undefined. Choose field."
        if config.general.weighting == "smooth":
            yield f"weighting=smooth is 0 at t = 1, where {name} takes its one step. Choose another weighting."
    if isinstance(objective, flow.Shortcut) and config.train.batch_size < 2:
        yield f"{name} splits the batch between two losses, so train.batch_size must be at least 2."
    ignores_schedule = isinstance(objective, flow.Flow | flow.Shortcut | flow.MeanFlow) and not direct
    if ignores_schedule and config.schedule.name != "constant":
        yield f"schedule={config.schedule.name} has no effect on {name}. Use objective=unrolled or consistency."
    if isinstance(objective, Regularised) and objective.variance_estimate == "hutchinson":
        gaussian = getattr(config.data, "gaussian_noise", True)
        if config.coupling.build().pairs or not gaussian:
            yield "Hutchinson's estimate holds only for independent Gaussian noise. Set coupling=independent" + (
                "." if gaussian else " and data.noise=gaussian."
            )
    if objective.differentiates_network and config.train.gradient_checkpointing:
        yield f"{name} differentiates the network itself, which train.gradient_checkpointing prevents."


def _of_text(config: Config) -> Iterator[str]:
    if config.general.task != "text":
        return
    if config.model.own:
        yield "A network of your own works for images and points, not for text."
        return
    objective, tokens = config.objective.build(), config.model.options["predict"] == "tokens"
    if config.train.micro_batch == "auto":
        yield "train.micro_batch=auto needs batches of one shape, and those of text differ. Give a number."
    if config.coupling.build().pairs:
        yield "Text is embedded inside the network, after any pairing, so it needs coupling=independent."
    if objective.differentiates_network:
        yield f"objective={config.objective.name} with these options does not work for text. Choose shortcut or flow."
    if tokens and config.general.parametrization != "x0":
        yield "model.predict=tokens predicts the clean target, so it needs parametrization=x0."
    if tokens and not isinstance(objective, flow.Flow | flow.Shortcut) and not config.objective.own:
        yield "model.predict=tokens has a loss for objective=flow and shortcut only."
