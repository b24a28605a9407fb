"""Tables that describe other files: metadata.csv and its kin, EDM's dataset.json, and WebDataset's side files."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from posixpath import dirname, join, normpath

from imgflow.errors import UserError
from imgflow.sources.tables import Content, Row, Wanted, plain, read_document, read_table, table_format

NAME_COLUMNS = ("filename", "file", "filepath", "path", "image", "imagepath", "imagefilename", "imagename")
EDM_TABLE = "dataset.json"
SIDE_SUFFIXES = (".cls", ".json")


@dataclass
class Metadata:
    rows: dict[str, Row] = field(default_factory=dict)  # of each file that is described
    columns: set[str] = field(default_factory=set)  # their `plain` names
    tables: list[str] = field(default_factory=list)  # the files that were read


def is_metadata(name: str) -> bool:
    file = name.rpartition("/")[2].lower()
    return file == EDM_TABLE or (file.startswith("metadata.") and table_format(file) is not None)


def describing(files: Iterable[str], used: Iterable[str]) -> list[str]:
    """The tables that lie beside or above a used file."""
    folders = {name.rpartition("/")[0] for name in used}
    above = {str(parent) for folder in folders for parent in PurePosixPath(folder, "_").parents}
    return [name for name in files if is_metadata(name) and str(PurePosixPath(name).parent) in above]


def read_metadata(
    files: Sequence[str],
    others: Sequence[str],
    read: Callable[[str], Content],
    keep: Collection[str],
    quoted: bool | None,
) -> Metadata:
    """What the `others` say about the `files`. Only the columns in `keep` are held in memory."""
    found = Metadata()

    def add(name: str, row: Row) -> None:
        found.columns.update(row)
        kept = found.rows.setdefault(name, {})
        for column in row.keys() & keep:
            # A file with two rows has two values, of which neither may win in silence.
            kept[column] = row[column] if kept.get(column, row[column]) == row[column] else [kept[column], row[column]]

    found.tables += describing(others, files)
    known = {_key(name): name for name in files} if found.tables else {}
    for table in found.tables:
        for listed, row in _rows(table, read(table), quoted):
            if name := known.get(_key(join(dirname(table), listed.strip().replace("\\", "/")))):
                add(name, row)
    stems = {name.rpartition(".")[0]: name for name in files}
    for side in others:
        if side.endswith(SIDE_SUFFIXES) and (name := stems.get(side.rpartition(".")[0])):
            found.tables.append(side)
            value = read_document(side, read(side))
            row = {plain(key): cell for key, cell in value.items()} if isinstance(value, dict) else {}
            add(name, {"label": value} if side.endswith(".cls") else row)
    return found


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", normpath(name))


def _rows(name: str, content: Content, quoted: bool | None) -> Iterator[tuple[str, Row]]:
    if name.lower().endswith(EDM_TABLE):
        document = read_document(name, content)
        labels = (document.get("labels") if isinstance(document, dict) else None) or []
        if not all(isinstance(entry, list) and len(entry) == 2 for entry in labels):
            raise UserError(f"The labels of {name} must each be a list of a file's name and its label.")
        return ((str(file), {"label": label}) for file, label in labels)
    wanted = Wanted(_columns, lambda columns: f"{name} needs a column called file_name. It has: {columns}.")
    return ((str(row.pop("") or ""), row) for row in read_table(name, content, wanted, quoted))


def _columns(names: Sequence[str]) -> dict[str, int] | None:
    """All the columns. That of the files' names has the empty key."""
    positions = {plain(name): i for i, name in enumerate(names) if plain(name)}
    column = next((column for column in NAME_COLUMNS if column in positions), None)
    return {"": positions.pop(column)} | positions if column else None
