"""Data sets on the Hub, through its real client and a small Hub on loopback."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from kit import picture

from imgflow import UserError
from imgflow.images.data.dataset import load_images
from imgflow.images.data.settings import ImageData
from imgflow.text.corpus import load_corpus
from imgflow.text.settings import TextData


class Handler(BaseHTTPRequestHandler):
    """It serves one repository, under any name."""

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        commit, status, headers = hashlib.sha1(repr(hub.files).encode()).hexdigest(), 200, {}
        hub.asked.append(path)
        if "/resolve/" in path:
            body = hub.files[name := path.partition(f"{commit}/")[2]]
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
            if hub.gated:
                status, headers = 401, {"X-Error-Code": "GatedRepo"}
            elif self.command == "GET":
                hub.fetched.append(name)
        elif "/tree/" in path:
            entries = [{"type": "file", "path": name, "size": len(x), "oid": "0"} for name, x in hub.files.items()]
            body = json.dumps(entries).encode()
        else:
            body = json.dumps({"id": "a/b", "sha": commit, "cardData": {"configs": hub.configs}}).encode()
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.configs, server.gated, server.asked, server.fetched = {}, [], False, [], []
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("IMGFLOW_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def png(seed):
    picture(seed).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def parquet(seeds):
    table = pa.table({"img": [{"bytes": png(seed)} for seed in seeds], "label": [seed % 2 for seed in seeds]})
    features = {"info": {"features": {"label": {"names": ["even", "odd"]}}}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(seeds):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for seed in seeds:
            archive.writestr(f"{('even', 'odd')[seed % 2]}/{seed}.png", png(seed))
    return buffer.getvalue()


def webdataset(seeds, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for seed in seeds:
            for name, content in ((f"{seed}.cls", b"%d" % (seed % 2)), (f"{seed}.png", png(seed))):
                (info := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


REPOSITORIES = {
    "parquet": {
        "data/train-0.parquet": parquet([0, 1]),
        "data/val-0.parquet": parquet([3]),
        "data/test-0.parquet": b"",
    },
    "zips": {"train.zip": zipped([0, 1]), "validation.zip": zipped([3]), "test.zip": b""},
    "tars": {
        "x-train-000.tar": webdataset([0]),
        "x-train-001.tar.gz": webdataset([1], "w:gz"),
        "x-val-000.tar": webdataset([3]),
        "x-test-000.tar": b"",
    },
    "folders": {"train/a/0.png": png(0), "train/b/1.png": png(1), "val/b/3.png": png(3), "test/a/4.png": b""},
    "metadata": {
        **{"train/0.png": png(0), "train/1.png": png(1), "val/3.png": png(3), "test/4.png": b""},
        "train/metadata.csv": b"file_name,label\n1.png,b\n0.png,a\n",
        "val/metadata.jsonl": b'{"file_name": "3.png", "label": "b"}',
        "test/metadata.csv": b"",
    },
}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("kind", REPOSITORIES)
def test_only_the_needed_splits_are_fetched_and_their_size_is_said(hub, kind, declared, capsys):
    hub.files = REPOSITORIES[kind] | {"README.md": b"", "teaser.png": b""}
    splits = [{"split": word, "path": f"**/*{word[:3]}*"} for word in ("train", "validation", "test")]
    hub.configs = [{"config_name": "default", "data_files": splits}] if declared else []
    images = load_images(ImageData("owner/repo", 16))
    assert np.array_equal(images.pixels, [picture(0), picture(1), picture(3)])
    assert (images.audit.train, images.labels.tolist()) == (2, [0, 1, 1])
    assert sorted(hub.fetched) == sorted(name for name, content in hub.files.items() if content)
    assert "kB from owner/repo" in capsys.readouterr().err and "test" in str(images.audit.ignored)


def test_cifar10_is_the_hubs_and_then_needs_no_network(hub, monkeypatch):
    hub.files = {"plain_text/train-0.parquet": parquet([0, 1]), "plain_text/test-0.parquet": parquet([2])}
    assert load_images(ImageData("cifar10", 16)).audit.classes == ["even", "odd"]
    assert all("uoft-cs/cifar10" in path for path in hub.asked if "datasets" in path)
    hub.shutdown(), hub.server_close()
    assert load_images(ImageData("cifar10", 8)).audit.validation == 1


def test_a_new_commit_is_read_anew(hub):
    for seed in (0, 1):
        hub.files = {"train.parquet": parquet([seed])}
        assert np.array_equal(load_images(ImageData("owner/repo", 16)).train, [picture(seed)])


def languages(*names):
    return {
        f"{name}/{split}.csv": f"src,trg\n{name},{split}\n".encode() for name in names for split in ("train", "dev")
    }


@pytest.mark.parametrize("declared", [False, True])
def test_subsets_are_never_merged_unasked(hub, declared):
    hub.files = languages("de", "en")
    hub.configs = [{"config_name": name, "data_dir": name} for name in ("de", "en") if declared]
    with pytest.raises(UserError, match=r"de, en.*data\.subset=de.*data\.subset=all"):
        load_corpus(TextData("owner/repo"))
    assert not hub.fetched
    assert load_corpus(TextData("owner/repo", subset="en")).splits == {
        "train": [("en", "train")],
        "valid": [("en", "dev")],
    }
    assert sorted(hub.fetched) == ["en/dev.csv", "en/train.csv"]
    assert len(load_corpus(TextData("owner/repo", subset="all")).train) == 2


def test_splits_that_are_languages_are_subsets(hub):
    hub.files = {f"data/{name}.csv": f"src,trg\n{name},a\nb,c\nd,e\n".encode() for name in ("de", "en")}
    hub.configs = [{"data_files": [{"split": name, "path": f"data/{name}*"} for name in ("de", "en")]}]
    with pytest.raises(UserError, match=r"data\.subset=de"):
        load_corpus(TextData("owner/repo"))
    assert load_corpus(TextData("owner/repo", subset="de")).ignored == ["data/en.csv"]


def test_a_default_subset_is_read_and_named(hub, capsys):
    hub.files = languages("labeled_final", "labeled_swap")
    assert load_corpus(TextData("google-research-datasets/paws")).train == [("labeled_final", "train")]
    hub.files = languages("de", "en")
    hub.configs = [{"config_name": name, "data_files": f"{name}/*", "default": name == "en"} for name in ("de", "en")]
    assert load_corpus(TextData("owner/repo")).train == [("en", "train")]
    assert "data.subset=en" in capsys.readouterr().err


def test_a_gated_repository_says_to_log_in(hub):
    hub.files, hub.gated = {"train.parquet": parquet([0])}, True
    with pytest.raises(UserError, match=r"gated.*hf auth login"):
        load_images(ImageData("owner/repo", 16))


def test_a_file_of_the_download_cache_keeps_its_own_suffix(hub):
    hub.files = {"train.parquet": parquet([0])}
    load_images(ImageData("owner/repo", 16))
    (link,) = Path("hub").rglob("train.parquet")
    assert link.is_symlink() and load_images(ImageData(str(link), 16)).audit.train == 1
