import json
import os
import random
from pathlib import Path

import pytest
import torch

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ACCELERATE_USE_CPU", "true")
torch.set_num_threads(1)

WORDS = [f"{a}{b}" for a in "bcdfgh" for b in "aeiou"]


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["IMGFLOW_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status, and returns what it printed."""
    from imgflow.cli.main import main

    def run(*words, status=0):
        capsys.readouterr()
        found = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("IMGFLOW_TEST_DATA"):
        pytest.skip("IMGFLOW_TEST_DATA is not set")
    return Path(os.environ["IMGFLOW_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A local BERT with random weights, and a tokenizer that knows WORDS."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", "please", *WORDS]
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def text_settings(tiny_bert, tmp_path_factory):
    """A tiny network, and pairs in which the target is the source after a "please"."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("pairs") / "pairs.jsonl"
    sources = [" ".join(rng.choices(WORDS, k=rng.randint(2, 7))) for _ in range(600)]
    path.write_text("".join(json.dumps({"src": source, "trg": f"please {source}"}) + "\n" for source in sources))
    sizes = {"width": 32, "layers": 1, "heads": 2, "feedforward": 64, "embedding": 32, "dropout": 0}
    return {
        "data.source": str(path),
        "model.pretrained": str(tiny_bert),
        **{f"model.{name}": size for name, size in sizes.items()},
        "train.steps": 4,
        "train.batch_size": 16,
        "train.precision": "fp32",
        "optimizer.warmup": 0,
    }
