"""The `data` settings that every task shares. Each picks one reading of a source that has several."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

from imgflow.config.values import Help

Splits = Literal["auto", "names", "none"]
ALL_SUBSETS = "all"


@dataclass(frozen=True, kw_only=True)
class Reading:
    subset: Annotated[str | None, Help("which of a source's data sets to read, or all")] = None
    format: Annotated[str | None, Help("which files to read, in a folder that holds several kinds")] = None
    splits: Annotated[Splits, Help("names: any name with train, val or test is a split; none: all trains")] = "auto"
    quoted: Annotated[bool | None, Help("whether quotation marks wrap a CSV's cells; default: found")] = None

    @classmethod
    def of(cls, settings: Mapping[str, Any], **changes: Any) -> Self:
        """From the `data.` keys of a run or a model."""
        stored = {field.name: settings[key] for field in fields(cls) if (key := f"data.{field.name}") in settings}
        return cls(**stored | changes)

    def changed(self, kind: type["Reading"]) -> dict[str, Any]:
        """Those of the settings of `kind` that are not at their defaults."""
        return {field.name: value for field in fields(kind) if (value := getattr(self, field.name)) != field.default}
