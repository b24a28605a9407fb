from pathlib import Path


def local_files(name: str) -> list[Path]:
    return [Path(name)] if Path(name).is_file() else list(Path(name).rglob("*"))
