"""Each task's parts, imported only when it is used."""

from types import ModuleType
from typing import Any, NamedTuple

from imgflow.errors import UserError


class Parts(NamedTuple):
    task: Any
    model: Any
    commands: ModuleType


def parts_of(task: str) -> Parts:
    if task == "images":
        from imgflow.images import commands as image_commands
        from imgflow.images.model import ImageModel
        from imgflow.images.task import ImageTask

        return Parts(ImageTask, ImageModel, image_commands)
    if task == "points":
        from imgflow.points import commands as point_commands
        from imgflow.points.model import PointModel
        from imgflow.points.task import PointTask

        return Parts(PointTask, PointModel, point_commands)
    if task == "text":
        from imgflow.text import commands as text_commands
        from imgflow.text.model import TextModel
        from imgflow.text.task import TextTask

        return Parts(TextTask, TextModel, text_commands)
    raise UserError(f"There is no task called {task}. Upgrade imgflow.")
