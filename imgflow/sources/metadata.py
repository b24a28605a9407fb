"""Tables that describe other files: metadata.csv and its kin, EDM's dataset.json, and WebDataset's side files."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from posixpath import join, normpath

from imgflow.errors import UserError
from imgflow.sources.tables import Content, Row, Wanted, plain, read_document, read_table, table_format

NAME_COLUMNS = ("filename", "file", "filepath", "path", "image", "imagepath", "imagefilename", "imagename")
EDM_TABLE = "dataset.json"
SIDE_SUFFIXES = (".cls", ".json")


def is_metadata(name: str) -> bool:
    file = name.rpartition("/")[2].lower()
    return file == EDM_TABLE or (file.startswith("metadata.") and table_format(file) is not None)


def describes(files: Iterable[str], used: Collection[str]) -> list[str]:
    """The tables that lie beside or above a used file."""
    tables = {name: "".join(name.rpartition("/")[:2]) for name in files if is_metadata(name)}
    return [table for table, folder in tables.items() if any(name.startswith(folder) for name in used)]


def read_metadata(
    files: Sequence[str], others: Sequence[str], read: Callable[[str], Content], quoted: bool | None
) -> tuple[dict[str, Row], list[str]]:
    """The row of each described file, under plain column names, and which of the `others` gave them."""
    rows: dict[str, Row] = {}
    tables = describes(others, files)
    known = {_key(name): name for name in files}
    for table in tables:
        folder = table.rpartition("/")[0]
        for listed, row in _rows(table, read(table), quoted):
            if name := known.get(_key(join(folder, listed.strip().replace("\\", "/")))):
                earlier = rows.get(name, {})
                rows[name] = earlier | {column: _both(earlier.get(column, cell), cell) for column, cell in row.items()}
    stems = {name.rpartition(".")[0]: name for name in files}
    beside = [name for name in others if name.endswith(SIDE_SUFFIXES) and name.rpartition(".")[0] in stems]
    for side in beside:
        value = read_document(side, read(side))
        row = {plain(key): cell for key, cell in value.items()} if isinstance(value, dict) else {}
        rows.setdefault(stems[side.rpartition(".")[0]], {}).update({"label": value} if side.endswith(".cls") else row)
    return rows, [*tables, *beside]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", normpath(name))


def _both(first: object, second: object) -> object:
    """A file with two rows has two values, of which neither may win in silence."""
    return first if first == second else [first, second]


def _rows(name: str, content: Content, quoted: bool | None) -> Iterator[tuple[str, Row]]:
    if name.endswith(EDM_TABLE):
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
