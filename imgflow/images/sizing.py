"""How `recipe=latent` fits itself to the user's pictures."""

from statistics import median_low

from imgflow.config.recipes import Settings, shipped
from imgflow.config.resolve import Config
from imgflow.images.data.dataset import chosen_splits, sides_in, subset
from imgflow.images.data.settings import ImageData
from imgflow.images.data.sources import find_pictures

MEASURED, SIDE_MULTIPLE = 16, 32
MOST_EPOCHS, FEWEST_STEPS = 1500, 2000
LARGE_DATA, LONGER = 20_000, 5


def latent_defaults(config: Config[ImageData]) -> Settings:
    """Pictures are not enlarged, few of them get a shorter run, and many get a larger network and a longer run."""
    if config.recipe != "latent":
        return {}
    train, _ = chosen_splits(find_pictures(config.data).open(), config.data.limit)
    found: Settings = {}
    if shorter := [min(sides) for sides in sides_in(train.only(subset(len(train), MEASURED)))]:
        found["data.size"] = min(*config.data.sides, max(1, median_low(shorter) // SIDE_MULTIPLE) * SIDE_MULTIPLE)
    is_large = len(train) >= LARGE_DATA and config.model.name == shipped("latent")["model.name"]
    found |= {"model.name": "dit_b"} if is_large else {}
    if (usual := config.train.steps) and "train.steps" not in config.given:
        enough = max(FEWEST_STEPS, MOST_EPOCHS * len(train) // config.train.batch_size)
        found["train.steps"] = steps = min(enough, usual * (LONGER if is_large else 1))
        found["eval.every"] = config.eval.every * steps // usual
    return found
