"""A GPU that can't be used, TF32, and the interface on which processes meet."""

import socket
import threading
import warnings
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from kit import tiny, train, words

from imgflow.images.metrics.scoring import Scorer
from imgflow.runtime import hardware, ranks
from imgflow.training import loop

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="it plays a machine without a working GPU")


@pytest.fixture
def gpu_wanted(monkeypatch):
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    ranks.launched.cache_clear()
    yield
    ranks.launched.cache_clear()


def old_driver(monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)


def torch_without_cuda(monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A card'\n"), Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))


@pytest.mark.parametrize("machine", [old_driver, torch_without_cuda])
@pytest.mark.parametrize("processes", ["1", "2"])
def test_a_gpu_that_cannot_be_used_stops_the_run_with_the_cure(gpu_wanted, monkeypatch, cli, machine, processes):
    machine(monkeypatch), monkeypatch.setenv("WORLD_SIZE", processes)
    message = cli("train", *words(tiny()), status=2).err
    assert "Update the NVIDIA driver" in message and ("too old" in message) == (machine is old_driver)
    for variable, value in (("CUDA_VISIBLE_DEVICES", ""), ("ACCELERATE_USE_CPU", "true")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert hardware.default_device().type == "cpu"


@pytest.mark.parametrize("precision", hardware.DTYPES)
def test_tf32_is_on_only_where_it_is_asked_for(precision):
    before = torch.backends.cudnn.allow_tf32
    with hardware.arithmetic(precision, torch.device("cuda")):
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == (precision == "tf32")
    assert torch.backends.cudnn.allow_tf32 == before


def test_a_first_machine_whose_name_is_loopback_takes_a_real_interface(monkeypatch):
    addresses = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "192.0.2.1", "eth1": "192.0.2.2"}
    listed = {name: [SimpleNamespace(family=socket.AF_INET, address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name != "eth0") for name in listed})
    connect = socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda probe, _: connect(probe, ("127.0.1.1", 1)))
    assert (ranks.interface_to("node1"), ranks.interface_to("localhost")) == ("eth1", "lo")


def test_training_goes_on_while_a_checkpoint_is_written_and_a_score_computed(monkeypatch):
    next_step, step, waited = threading.Event(), loop.Learner.step, []
    monkeypatch.setattr(
        loop.Learner, "step", lambda self, n, *rest: (n == 3 and next_step.set()) or step(self, n, *rest)
    )

    def slow(work):
        return lambda *given: waited.append(next_step.wait(60)) or work(*given)

    monkeypatch.setattr(loop.Checkpoints, "save", slow(loop.Checkpoints.save))
    monkeypatch.setattr(Scorer, "_measure", slow(Scorer._measure))
    train(eval__every=2)
    assert waited == [True] * 5
