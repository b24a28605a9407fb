"""Which split a file belongs to, by the names of the file and its folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

TRAIN, VALID, TEST = "train", "valid", "test"
WORDS = {
    TRAIN: ("train", "training"),
    VALID: ("val", "valid", "validation", "dev", "devel", "development", "eval", "evaluation", "holdout", "heldout"),
    TEST: ("test", "testing"),
}
SPLIT_OF = {word + ending: split for split, words in WORDS.items() for word in words for ending in ("", "set", "data")}
# These say nothing about the content, so `train_images` and `train-00000-of-00004.parquet` are as plain as `train`.
FILLER = {"", "set", "data", "dataset", "split", "image", "images", "img", "imgs", "pictures", "photos", "pairs", "of"}
FILLER |= {"part", "shard", "chunk", "batch", "csv", "tsv", "json", "jsonl", "ndjson", "parquet", "snappy", "gz"}
FILLER |= {"zip", "tar", "tgz", "npz", "npy", "h5", "hdf5", "nc", "tif", "tiff"}
FEW_STRAYS, STRAY_SHARE = 3, 0.1

Route = tuple[str, ...]  # a file's folders, and its own name too if it holds many examples


class Place(NamedTuple):
    word: str | None  # that names the split. None is in no split
    rest: Route  # the route without that word
    depth: int | None = None  # of the name that holds the word


class Mark(NamedTuple):
    """A name with one split word in it."""

    word: str
    rest: str
    last: bool


def split_of(word: object) -> str | None:
    return SPLIT_OF.get(str(word).strip().lower())


def telling_words(name: str) -> list[str]:
    """In lower case, without numbers, filler, and the hash in the names of the Hub's shards."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=\d)-[0-9a-f]{16}(?=\.)", "", name)).lower()
    words = [(word, word.rstrip("0123456789")) for word in re.findall(r"[^\W_]+", spaced)]
    return [bare if bare in SPLIT_OF else word for word, bare in words if bare not in FILLER]


def _mark(name: str) -> Mark | None:
    words = telling_words(name)
    found = [word for word in words if word in SPLIT_OF]
    if len({SPLIT_OF[word] for word in found}) != 1:
        return None
    return Mark(found[0], "_".join(word for word in words if word not in found), words[-1] in found)


def by_every_word(routes: Mapping[Route, int]) -> dict[Route, Place]:
    """Any name with a split word is a split. With no training split, all that is in no split trains."""
    places = _places(routes, _marks(routes))
    if TRAIN in _splits(places.values()):
        return places
    return {route: place if place.word else Place(TRAIN, route) for route, place in places.items()}


def by_plain_words(routes: Mapping[Route, int], is_file: Callable[[str], bool]) -> dict[Route, Place] | None:
    """The splits that nobody would doubt, or None if there are two readings. `routes` counts the files of each."""
    marks = _marks(routes)
    sure = _sure(marks, is_file)
    places = _places(routes, sure)
    found = _splits(places.values())
    outside = [route for route, place in places.items() if not place.word]
    training = [route for route, place in places.items() if split_of(place.word) == TRAIN]
    few = sum(map(routes.__getitem__, outside)) <= max(FEW_STRAYS, STRAY_SHARE * sum(map(routes.__getitem__, training)))
    if found - {TRAIN}:
        inner = (name for route in training for name in route[(places[route].depth or 0) + 1 :])
        held_out_inside = any(name in sure and SPLIT_OF[sure[name].word] != TRAIN for name in inner)
        return places if training and few and not held_out_inside else None
    # Beside `train`, a `test_tube` is a split or a class. Beside `car` too, both are classes.
    shared, doubtful = shared_depth(routes), _places(routes, marks)
    possible = _splits(doubtful.values())
    if {TRAIN} < possible and all(place.word or len(route) == shared for route, place in doubtful.items()):
        return None
    if any(is_file(name) for route in training for name in route):
        return places if few else None
    if training and outside and few and all(len(route) == shared for route in outside):
        return places
    return {route: Place(TRAIN, route) for route in routes}


def _marks(routes: Iterable[Route]) -> dict[str, Mark]:
    return {name: mark for name in {name for route in routes for name in route} if (mark := _mark(name))}


def _sure(marks: Mapping[str, Mark], is_file: Callable[[str], bool]) -> dict[str, Mark]:
    """The word alone, names that differ only in it (`seg_train`, `seg_test`), and files such as `qqp_dev.tsv`."""
    splits = defaultdict[str, set[str]](set)
    for mark in marks.values():
        splits[mark.rest].add(SPLIT_OF[mark.word])

    def is_sure(name: str, mark: Mark) -> bool:
        usual_file = is_file(name) and (mark.last or split_of(mark.word) == TRAIN)
        return not mark.rest or len(splits[mark.rest]) > 1 or usual_file

    return {name: mark for name, mark in marks.items() if is_sure(name, mark)}


def _places(routes: Mapping[Route, int], marks: Mapping[str, Mark]) -> dict[Route, Place]:
    """Splits lie at the depth where most files have a split word, so a class of vehicles may be called `train`."""
    shared = shared_depth(routes)
    depths = {route: [depth for depth in range(shared, len(route)) if route[depth] in marks] for route in routes}
    votes = Counter[int]()
    for route, marked in depths.items():
        votes.update(dict.fromkeys(marked, routes[route]))

    def place(route: Route) -> Place:
        if not depths[route]:
            return Place(None, route)
        depth = max(depths[route], key=votes.__getitem__)
        word, rest, _ = marks[route[depth]]
        return Place(word, (*route[:depth], *filter(None, [rest]), *route[depth + 1 :]), depth)

    return {route: place(route) for route in routes}


def shared_depth(routes: Collection[Route]) -> int:
    return len(os.path.commonprefix(list(routes)))  # noqa: RUF071


def _splits(places: Iterable[Place]) -> set[str]:
    return {SPLIT_OF[place.word] for place in places if place.word}
