"""Steps and sampling on torch's fake CUDA tensors, which refuse to mix devices and hold no values.

They have no derivatives, streams or pinned memory, so those are stood in for.
"""

import traceback
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from kit import tiny
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from imgflow.api.tasks import resolve, spec_of
from imgflow.runtime.ranks import Ranks
from imgflow.training.batches import Batches
from imgflow.training.learner import Learner

CUDA = torch.device("cuda:0")
OBJECTIVES = ["flow", "unrolled", "consistency", "shortcut", "meanflow"]
VALUE_DEPENDENT = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "unique_dim"}


class Device(TorchDispatchMode):
    """Host tensors stay real. It notes where the host would wait for the device, and hands it zeros."""

    def __init__(self):
        super().__init__()
        self.fake, self.waits = FakeTensorMode(allow_non_fake_inputs=True), []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__.partition(".")[0]
        target, source = kwargs.get("device"), args[0] if args else None
        leaves_device = isinstance(source, FakeTensor) and name == "_to_copy" and target == torch.device("cpu")
        enters = target is not None and target.type == "cuda"
        copies = leaves_device or (name == "_to_copy" and enters and not isinstance(source, FakeTensor))
        if (copies and not kwargs.get("non_blocking")) or (name in VALUE_DEPENDENT and isinstance(source, FakeTensor)):
            self.waits.append(
                next(
                    f.name
                    for f in traceback.extract_stack()[::-1]
                    if "/imgflow/" in f.filename or f.name.startswith("test_")
                )
            )
        if leaves_device:
            return torch.zeros(source.shape, dtype=kwargs.get("dtype") or source.dtype)
        if name == "_local_scalar_dense" and isinstance(source, FakeTensor):
            return torch.ones((), dtype=source.dtype).item()
        if name == "_unique2" and isinstance(source, FakeTensor):
            return source.new_empty(3), torch.empty_like(source), source.new_empty(0)
        if not enters:
            return function(*args, **kwargs)
        with self.fake:
            return function(*args, **kwargs)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = torch.device(device)

    device = property(lambda self: self.place)


def moved(module, convert, recurse=True):
    for layer in module.modules():
        layer._parameters.update(
            {
                n: nn.Parameter(convert(p.detach()), p.requires_grad)
                for n, p in layer._parameters.items()
                if p is not None
            }
        )
        layer._buffers.update({n: convert(b) for n, b in layer._buffers.items() if b is not None})
    return module


@contextmanager
def fake_cuda():
    stand_ins = {
        "torch.Generator": Generator,
        "torch.Tensor.pin_memory": lambda tensor: tensor,
        "torch.Tensor.backward": lambda loss: None,
        "torch.func.jvp": lambda function, primals, tangents: [function(*primals)] * 2,
        "torch.nn.Module._apply": moved,
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.Event": mock.Mock(),
        "torch.cuda.manual_seed": lambda seed: None,
        "torch.cuda.mem_get_info": lambda device: (2**34, 2**34),
        "torch.cuda.is_bf16_supported": lambda including_emulation=True: False,
    }
    patches = [mock.patch(name, stand_in) for name, stand_in in stand_ins.items()]
    try:
        for patch in patches:
            patch.start()
        with FakeTensorMode():
            pass
        with Device() as device:
            yield device
    finally:
        mock.patch.stopall()


def step_and_sample(recipe, settings, *arguments, **options):
    """Where a step waits for the device. A tensor on the wrong one raises an error."""
    config, ranks = resolve(recipe, settings | {"train.compile": "false"}), Ranks(CUDA)
    with fake_cuda() as device:
        task = spec_of(config.general.task).task(config, ranks, None)
        learner = Learner(config, task.model, ranks)
        with Batches(task, config, ranks, "train", 5) as batches:
            learner.step(1, 4, batches(0))
            device.waits.clear()
            outcome = learner.step(2, 4, batches(1))
        waits = set(device.waits)
        assert outcome.losses.is_cuda and outcome.grad_norm.is_cuda
        samples = task.model.sample(*arguments, steps=2, **options)
        assert not isinstance(samples, FakeTensor) and len(samples) == 2
        assert not any(tensor.is_cuda for tensor in task.model.on_host().denoiser.state_dict().values())
    return waits


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_images(objective):
    settings = tiny(objective=objective, data__labels=True, data__augment="edm", model__dropout=0.1)
    assert not step_and_sample("digits", settings, 2, guidance=1, label=3)


@pytest.mark.parametrize("condition", ["paired", "upscale", "inpaint", "colour", "values"])
def test_conditions_in_tiles(condition):
    np.savez("d.npz", images=np.random.default_rng(0).integers(0, 256, (12, 8, 12, 3), np.uint8), heat=np.arange(12))
    options = {"paired": {"condition__source": "d.npz"}, "values": {"condition__columns": ["heat"]}}.get(condition, {})
    settings = tiny(data__source="d.npz", data__size=[8, 12], data__augment="edm", condition=condition, **options)
    given = {"input": torch.zeros(2, 1 if condition == "colour" else 3, 9, 13, dtype=torch.uint8)}
    given |= {"values": {"input": [[0], [1]]}, "inpaint": {"mask": torch.ones(1, 1, 9, 13)}}.get(condition, {})
    assert not step_and_sample("digits", settings, guidance=1, **given)


@pytest.mark.parametrize("edit", [{"strength": 0.5}, {"between": 2}, {"mask": torch.ones(1, 1, 5, 9)}])
def test_fields_and_editing(edit):
    np.save("d.npy", np.random.default_rng(0).random((12, 5, 9, 2)))
    settings = {"data.source": "d.npy", "train.batch_size": 8, "model.channels": [16, 16]}
    assert not step_and_sample("fields", settings, input=torch.zeros(2, 2, 5, 9), **edit)


def test_a_table_with_a_condition():
    np.save("t.npy", np.random.default_rng(0).integers(0, 9, (50, 3)))
    settings = tiny("points", data__source="t.npy", condition="values", condition__columns=["x1"], coupling="ot")
    assert not step_and_sample("points", settings, input=[[0], [1]], guidance=1)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_points(objective):
    settings = tiny("points", objective=objective, optimizer="adamw", data__limit=50, data__source="moons")
    assert not step_and_sample("points", settings, 2)


@pytest.mark.parametrize(
    ("recipe", "objective"),
    [*(("qqp", name) for name in OBJECTIVES[:4]), ("text_small", "flow"), ("text_small", "shortcut")],
)
def test_text_waits_only_to_count_the_distinct_tokens_of_its_rounding_loss(recipe, objective, text_settings):
    settings = text_settings | {"objective": objective, "data.source_dropout": 0.1, "model.self_conditioning": True}
    waits = step_and_sample(recipe, settings, ["ba be", "co"], guidance=1)
    assert waits == ({"terms"} if recipe == "qqp" else set())


@pytest.mark.parametrize("wait", [Tensor.cpu, Tensor.item, lambda x: torch.ones(1).to(x.device)])
def test_the_check_sees_a_wait_and_a_stray_tensor(wait):
    with fake_cuda() as device:
        wait(x := torch.ones(1, device=CUDA))
        assert device.waits
        with pytest.raises(RuntimeError, match="device"):
            x + torch.ones(2)
