"""A data set on the Hugging Face Hub: its files and subsets, and the download of some of the files."""

import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from posixpath import join, normpath
from typing import Any

from imgflow.errors import UserError, suggest
from imgflow.runtime.cache import cache_root
from imgflow.runtime.console import Progress, say, size_of
from imgflow.runtime.files import fingerprint, read_json, write_json
from imgflow.runtime.hub import fetching
from imgflow.sources.settings import ALL_SUBSETS
from imgflow.sources.splits import split_of, telling_words

# The subsets that the recipes' papers use.
USUAL_SUBSETS = {
    "google-research-datasets/paws": "labeled_final",
    "sentence-transformers/quora-duplicates": "pair",
    "HHousen/ParaSCI": ALL_SUBSETS,
}
DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str
    sizes: dict[str, int]  # of each file
    configs: list[dict[str, Any]]  # the subsets that its README declares

    @classmethod
    def find(cls, name: str) -> "Repository":
        """The list of files is kept, so that data that was fetched once needs no network."""
        from huggingface_hub import HfApi, RepoFile

        api, path = HfApi(), cache_root() / "hub" / f"{fingerprint(name)}.json"
        known = None
        with suppress(OSError, UserError):
            known = cls(**read_json(path))
        try:
            with fetching(name):
                info = api.dataset_info(name, timeout=30)
        except UserError:
            if known:
                return known
            raise
        if known and known.commit == info.sha:
            return known
        with fetching(name):
            tree = api.list_repo_tree(name, repo_type="dataset", revision=info.sha, recursive=True)
            sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
        found = cls(name, str(info.sha), sizes, (info.card_data and info.card_data.get("configs")) or [])
        write_json(path, asdict(found))
        return found

    def select(self, subset: str | None) -> tuple[dict[str, str], str | None]:
        """The declared files of a subset, each with its split, and what is left for the files' names to choose."""
        subset, configs = subset or USUAL_SUBSETS.get(self.name), dict(self._subsets())
        if not configs:
            return {}, subset
        if subset and subset not in (*configs, ALL_SUBSETS):
            raise UserError(f"{self.name} has no subset {subset}. {suggest(subset, configs)}")
        defaults = [name for name, config in configs.items() if config.get("default") or name == "default"]
        wanted = subset or next(iter(defaults), None)
        chosen = [wanted] if wanted in configs else list(configs)
        if not subset and len(chosen) > 1:
            raise several_subsets(self.name, chosen)
        if not subset and len(configs) > 1:
            say(f"{self.name} has {len(configs)} subsets. Reading its default, data.subset={wanted}.")
        if not (splits := {file: split for name in chosen for file, split in self._declared(configs[name])}):
            raise UserError(f"{self.name} lacks the files that its README lists. Download it, and name its folder.")
        return splits, ALL_SUBSETS

    def _subsets(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Splits that are called `en` and `fr`, and not `train`, are subsets too."""
        for config in self.configs:
            name = str(config.get("config_name", "default"))
            splits = [entry for entry in _listed(config.get("data_files")) if isinstance(entry, dict)]
            if len(splits) < 2 or any(split_of(word) for x in splits for word in telling_words(x["split"])):
                yield name, config
                continue
            for entry in splits:
                files = {"data_dir": config.get("data_dir"), "data_files": entry["path"]}
                yield f"{name}/{entry['split']}".removeprefix("default/"), files

    def _declared(self, config: dict[str, Any]) -> Iterator[tuple[str, str]]:
        for entry in _listed(config.get("data_files") or "**"):
            split, patterns = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("", entry)
            for pattern in _listed(patterns):
                whole = normpath(join(config.get("data_dir") or "", pattern))
                yield from ((file, split) for file in self.sizes if _matches(file, whole))

    def fetch(self, files: Sequence[str]) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        where: dict[str, Any] = {"repo_type": "dataset", "revision": self.commit}
        download = partial(hf_hub_download, self.name, **where)
        missing = [file for file in files if not isinstance(try_to_load_from_cache(self.name, file, **where), str)]
        if missing:
            size = size_of(sum(self.sizes[file] for file in missing))
            say(f"Downloading {size} from {self.name}: {len(missing):,} of its {len(self.sizes):,} files.")
        with fetching(self.name), Progress("downloading", len(missing), "file") as progress:
            with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
                for _ in pool.map(download, missing):
                    progress.advance()
            return Path(str(download(files[0]))).parents[files[0].count("/")]


def several_subsets(source: str, subsets: Sequence[str]) -> UserError:
    more = f" and {len(subsets) - 20:,} more" if len(subsets) > 20 else ""
    return UserError(
        f"{source} holds several data sets: {', '.join(subsets[:20])}{more}. Choose one, as with "
        f"data.subset={shlex.quote(subsets[0])}, or merge them with data.subset={ALL_SUBSETS}."
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matches(file: str, pattern: str) -> bool:
    """As on the Hub, only `**` crosses folders."""
    if "**" in pattern:
        return fnmatchcase(file, pattern.replace("**/", "*"))
    return fnmatchcase(file, pattern) and file.count("/") == pattern.count("/")
