"""Settings that are each valid, and that cannot work together. A class is judged by its traits, not by its name."""

from collections.abc import Iterator

from imgflow.config.resolve import Config
from imgflow.errors import UserError


def check(config: Config) -> None:
    for reason in (*_general(config), *_of_objective(config), *config.schema.objections(config)):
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
    if not config.parametrization.has_field and config.sample.solver != "euler":
        yield f"parametrization={config.general.parametrization} has no instantaneous field. Set sample.solver=euler."


def _of_objective(config: Config) -> Iterator[str]:
    objective, name = config.objective.build(), f"objective={config.objective.name}"
    if objective.calls_in_a_row > (most := config.schedule.build().max_window):
        yield f"objective.window={objective.calls_in_a_row} is longer than the whole path, which has {most} steps."
    if objective.needs_step and not config.parametrization.has_field:
        yield f"{name} also learns at d = 0, where this parametrization is undefined. Set parametrization=field."
    if objective.needs_step and config.general.weighting == "smooth":
        yield f"weighting=smooth is 0 at t = 1, where {name} takes its one step. Choose another weighting."
    if config.train.batch_size < objective.min_batch:
        yield f"{name} splits the batch, so train.batch_size must be at least {objective.min_batch}."
    if not (objective.uses_schedule or config.parametrization.needs_step) and config.schedule.name != "constant":
        yield f"schedule={config.schedule.name} has no effect on {name}. Use objective=unrolled or consistency."
    if objective.needs_gaussian_noise and config.coupling.build().pairs:
        yield f"{name} with these options holds only for independent Gaussian noise. Set coupling=independent."
    if objective.differentiates_network and config.train.gradient_checkpointing:
        yield f"{name} differentiates the network itself, which train.gradient_checkpointing prevents."
