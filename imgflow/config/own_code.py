"""A user's own classes: importing them, and the files that they are made of."""

import ast
import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from imgflow.runtime.files import files_under


class Code(NamedTuple):
    """As it was when the class was imported."""

    files: Mapping[str, bytes]  # by their paths as they are imported: its own, and the user's others that these import
    digest: str  # 16 digits for the files of the class and its bases, and 16 more if there are others


CODE: dict[type, Code] = {}


def import_class(name: str, saved: Path | None = None) -> Any:
    """From `file.py:Class`, `module:Class` or `module.Class`, or from the copy of its files in `saved`."""
    where, _, attribute = name.rpartition(":" if ":" in name else ".")
    if "" not in sys.path:
        sys.path.append("")
    if saved:
        files = {file.relative_to(saved).as_posix(): file.read_bytes() for file in files_under(saved)}
        module = _imported_afresh(Path(where).name, saved.resolve(), files)
    elif where.endswith(".py"):
        path = Path(where).expanduser().resolve(strict=True)
        sys.path += {str(path.parent)} - set(sys.path)
        files = _with_imports([path.name], [path.parent, *_users_roots()])
        module = _imported_afresh(path.name, path.parent, files)
    else:
        module = importlib.import_module(where)
        # The script that is running can't be imported again.
        files = {} if where == "__main__" else _with_imports(_candidates(where), _users_roots())
    kind = getattr(module, attribute)
    if inspect.isclass(kind) and kind not in CODE:
        CODE[kind] = Code(files, _digest(kind, files))
    return kind


def _imported_afresh(where: str, root: Path, files: Mapping[str, bytes]) -> ModuleType:
    """Named by content, so that neither an edited file nor a namesake is served from an earlier import."""
    name = f"own_{hashlib.sha256(repr((root, where, files)).encode()).hexdigest()[:12]}"
    if name not in sys.modules:
        with _isolated({Path(file).parts[0].removesuffix(".py") for file in files}, root):
            if where.endswith(".py"):
                module = sys.modules[name] = ModuleType(name)
                module.__file__ = str(root / where)
                try:
                    exec(compile(files[where], root / where, "exec"), module.__dict__)
                except BaseException:
                    del sys.modules[name]
                    raise
            else:
                sys.modules[name] = importlib.import_module(where)
        sys.path += {str(root)} - set(sys.path)  # for imports inside its functions
    return sys.modules[name]


@contextmanager
def _isolated(names: set[str], root: Path) -> Iterator[None]:
    def take_modules() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    earlier, writes_bytecode, sys.dont_write_bytecode = take_modules(), sys.dont_write_bytecode, True
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(root))
        take_modules()
        sys.modules.update(earlier)
        sys.dont_write_bytecode = writes_bytecode


def _users_roots() -> list[Path]:
    return [Path(entry).resolve() for entry in sys.path if not _is_installation(entry)]


def _is_installation(entry: str) -> bool:
    return "-packages" in entry or entry.startswith(str(Path(inspect.__file__).parent))


def _candidates(module: str) -> list[str]:
    """The files that importing it may run. Installed packages are requirements, and no part of a model."""
    parts = module.split(".")
    installed = PathFinder.find_spec(parts[0], list(filter(_is_installation, sys.path)))
    if installed or parts[0] == "imgflow":
        return []
    return ["/".join(parts[: i + 1]) + end for i in range(len(parts)) for end in (".py", "/__init__.py")]


def _with_imports(waiting: list[str], roots: list[Path]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for name in waiting:
        if name in files or not (path := next((root / name for root in roots if (root / name).is_file()), None)):
            continue
        files[name] = path.read_bytes()
        for node in ast.walk(ast.parse(files[name], path)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = Path(name).parts[: -getattr(node, "level", 0) or 0]
                above = [*package, *filter(None, [getattr(node, "module", None)])]
                waiting += [file for alias in node.names for file in _candidates(".".join([*above, alias.name]))]
    return files


def _digest(kind: type, files: Mapping[str, bytes]) -> str:
    bases = [
        base for base in kind.__mro__ if base.__module__.split(".")[0] not in ("imgflow", "torch", "abc", "typing")
    ]
    paths = filter(None, (getattr(sys.modules.get(base.__module__), "__file__", None) for base in bases))
    defining = [Path(path).read_bytes() for path in paths]
    others = [content for _, content in sorted(files.items()) if content not in defining]
    return "".join(hashlib.sha256(b"".join(part)).hexdigest()[:16] for part in (defining, others) if part)
