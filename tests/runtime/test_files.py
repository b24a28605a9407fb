import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from imgflow.runtime.cache import cached
from imgflow.runtime.files import new_folder, whole_folder


def test_jobs_that_share_a_cache_build_an_entry_once():
    built = []

    def build(folder):
        built.append(folder)
        time.sleep(0.1)
        (folder / "a").write_text("whole")

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: (cached("test", "shared", build) / "a").read_text(), range(3)))
    assert found == ["whole"] * 3 and len(built) == 1


@pytest.mark.parametrize("failing", [1, 2])
def test_a_folder_is_whole_whichever_rename_fails(monkeypatch, failing):
    folder, rename, calls = Path("best"), Path.rename, iter(range(1, 9))
    with new_folder(folder) as partial:
        (partial / "a").write_text("old")

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(OSError), new_folder(folder) as partial:
        (partial / "a").write_text("new")
    assert (whole_folder(folder) / "a").read_text() == "old"
