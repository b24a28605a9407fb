"""Which files of a source are read, and into which split. Every other file is named as ignored."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from imgflow.errors import UserError, suggest
from imgflow.sources.archives import Archive, archive_stem, is_archive
from imgflow.sources.hub import several_subsets
from imgflow.sources.metadata import describing
from imgflow.sources.names import Source
from imgflow.sources.settings import ALL_SUBSETS, Reading
from imgflow.sources.splits import (
    SPLIT_OF,
    TEST,
    TRAIN,
    VALID,
    Place,
    Route,
    by_every_word,
    by_plain_words,
    split_of,
    telling_words,
)
from imgflow.sources.tables import Content

SHARD = re.compile(r"(shard|part|chunk|batch)[-_ ]?\d+|(data|images?)?[-_ ]?0\d\d+|.*[-_]\d+\.(tar|zip|tgz).*", re.I)
PURPOSES = {TRAIN: "for training", VALID: "for validation", TEST: "for test", None: "ignored"}


@dataclass(frozen=True)
class Formats:
    """What a task reads."""

    of: Callable[[str], str | None]  # a file's format, if the task reads it
    nothing: str  # what to say of a source that has no such file
    single: str | None = None  # the format in which a file is one example. Only these are read from archives
    tests: bool = True  # whether a test split is needed beside a validation split
    alike: bool = False  # whether files of different names hold one data set, as cats.zip and dogs.zip do


@dataclass(frozen=True)
class Layout:
    splits: dict[str, dict[str, Route]]  # each file, and its route without the name of the split
    others: list[str]  # the files that are in no split
    read: Callable[[str], Content]


def read_layout(source: Source, formats: Formats, reading: Reading) -> Layout:
    """Downloads only what the splits need, and looks into their archives."""
    splits = _arrange(source, _candidates(source, formats, reading), formats, reading)
    used = [name for files in splits.values() for name in files]
    root = source.fetch([*used, *describing(source.files, used)])
    archives = {name: Archive(root / name) for name in used if is_archive(name)}
    lone = source.path is not None and source.path.is_file()
    inside = {
        member if lone else f"{name}/{member}": (name, member)
        for name, archive in archives.items()
        for member in archive.members
    }
    if archives:
        # Members can have splits of their own, so the files are arranged again, with each archive as a folder.
        holders = {name: name for name in used if name not in archives}
        holders |= {name: archive for name, (archive, _) in inside.items() if formats.of(name) == formats.single}
        declared = {name: source.declared.get(holder, "") for name, holder in holders.items()}
        files = [*(name for name in source.files if name not in archives), *inside]
        source = replace(source, files=files, subset=ALL_SUBSETS, declared=declared)
        splits = _arrange(source, list(holders), formats, reading)

    def read(name: str) -> Content:
        return archives[inside[name][0]].read(inside[name][1]) if name in inside else f"{root}/{name}"

    taken = {name for files in splits.values() for name in files}
    return Layout(splits, [name for name in source.files if name not in taken], read)


def summarise(names: Iterable[str], most: int = 6) -> str:
    """Files by name, or by folder where there are many."""
    folders = defaultdict[str, list[str]](list)
    for name in names:
        folders["".join(name.partition("/")[:2])].append(name)
    entries = [
        entry
        for folder, files in folders.items()
        for entry in ([f"{len(files):,} in {_shared_folder(files) or folder}"] if len(files) > 3 else files)
    ]
    return some(entries, most)


def some(items: Sequence[str], most: int = 12) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more or "none"


def _shared_folder(names: Sequence[str]) -> str:
    return "".join(os.path.commonprefix(list(names)).rpartition("/")[:2])  # noqa: RUF071


def _candidates(source: Source, formats: Formats, reading: Reading) -> list[str]:
    names = [name for name in source.files if formats.of(name) and (name in source.declared or not source.declared)]
    found = {str(formats.of(name)) for name in names}
    if reading.format and len(found) > 1:
        if reading.format not in found:
            hint = suggest(reading.format, found)
            raise UserError(f"{source.name} has nothing for data.format={reading.format}. {hint}")
        return [name for name in names if formats.of(name) == reading.format]
    # An archive beside the folder that it was unpacked to holds nothing more.
    folders = {name.rpartition("/")[0] + "/" for name in names}
    unpacked = {
        name
        for name in filter(is_archive, names)
        if any(folder.startswith(f"{archive_stem(name)}/") for folder in folders)
    }
    return [name for name in names if name not in unpacked]


def _arrange(source: Source, names: list[str], formats: Formats, reading: Reading) -> dict[str, dict[str, Route]]:
    if not names:
        holds = f" It holds {summarise(source.files)}." if len(source.files) > 1 else ""
        raise UserError(f"{source.name} {formats.nothing}{holds}")
    routes = {name: _route(name, formats) for name in names}
    if any(split_of(source.declared.get(name)) == TRAIN for name in names) and reading.splits != "none":
        places = {name: _declared(source.declared.get(name, ""), route) for name, route in routes.items()}
    else:
        places = _infer(source, _of_subset(source, routes, formats), formats, reading)
    # Of `val` and `dev`, only one is the validation split.
    words = {place.word for place in places.values()}
    first = {split: word for word, split in reversed(SPLIT_OF.items()) if word in words}
    if VALID in first and not formats.tests:
        first.pop(TEST, None)
    splits: dict[str, dict[str, Route]] = {split: {} for split in (TRAIN, VALID, TEST) if split in first}
    for name, place in places.items():
        if (split := split_of(place.word)) and (split == TRAIN or first.get(split) == place.word):
            splits[split][name] = place.rest
    for files in splits.values():
        _require_one_format(source, files, formats)
    if not source.subset:
        subsets = {_subset(routes[name], places[name], formats) for name in splits[TRAIN]}
        if len(subsets) > 1:
            raise several_subsets(source.name, sorted(subsets))
    return splits


def _route(name: str, formats: Formats) -> Route:
    parts = tuple(name.split("/"))
    return parts[:-1] if formats.of(name) == formats.single else parts


def _declared(word: str, route: Route) -> Place:
    plain = (name for name in route if not is_archive(name) or word not in telling_words(name))
    return Place(word.lower() if split_of(word) else None, tuple(plain))


def _infer(source: Source, routes: Mapping[str, Route], formats: Formats, reading: Reading) -> dict[str, Place]:
    counts = Counter(routes.values())
    if reading.splits == "none":
        return {name: Place(TRAIN, route) for name, route in routes.items()}
    places = by_plain_words(counts, lambda name: bool(formats.of(name))) if reading.splits == "auto" else None
    doubtful = places is None and reading.splits == "auto"
    places = places or by_every_word(counts)
    if not doubtful and any(split_of(place.word) == TRAIN for place in places.values()):
        return {name: places[route] for name, route in routes.items()}
    _require_one_format(source, routes, formats)
    splits = {split: [name for name in routes if split_of(places[routes[name]].word) == split] for split in PURPOSES}
    parts = "; ".join(f"{PURPOSES[split]}: {summarise(names, 3)}" for split, names in splits.items() if names)
    if not splits[TRAIN]:
        raise UserError(
            f"{source.name} has no training split ({parts}). Name one part as the source, or train on all of it "
            "with data.splits=none."
        )
    raise UserError(
        f"{source.name} can be read in two ways. With data.splits=names, its names are splits ({parts}). With "
        "data.splits=none, all of it is training data, and folders can be classes."
    )


def _of_subset(source: Source, routes: dict[str, Route], formats: Formats) -> dict[str, Route]:
    """A subset is a folder, or the words that its files' names have beside the split's."""
    if source.subset in (None, ALL_SUBSETS):
        return routes
    places = by_every_word(Counter(routes.values()))
    subsets = {name: _subset(route, places[route], formats) for name, route in routes.items()}
    chosen = {
        name: route
        for name, route in routes.items()
        if source.subset == subsets[name] or name.startswith(f"{source.subset}/")
    }
    if not chosen:
        known = set(subsets.values()) - {"default"}
        cure = suggest(str(source.subset), known) if known else "Leave data.subset out."
        raise UserError(f"{source.name} has no subset {source.subset}. {cure}")
    return chosen


def _subset(route: Route, place: Place, formats: Formats) -> str:
    if not route or not formats.of(route[-1]):
        return "default"
    if formats.alike:
        names: Iterable[str] = route[: -1 if place.depth is None else place.depth]
    else:
        words = [word for word in telling_words(route[-1]) if word not in SPLIT_OF]
        names = [*(name for name in route[:-1] if not split_of(name)), "_".join(words)]
    return "/".join(name for name in names if name and not SHARD.fullmatch(name)) or "default"


def _require_one_format(source: Source, names: Collection[str], formats: Formats) -> None:
    kinds = defaultdict[str | None, list[str]](list)
    for name in names:
        kinds[formats.of(name)].append(name)
    if len(kinds) > 1:
        readings = "; ".join(f"data.format={kind} reads {summarise(files, 3)}" for kind, files in kinds.items())
        raise UserError(f"{source.name} holds data in several formats, perhaps twice over. Choose one: {readings}.")
