import pytest
import torch

from ktfast import nn, ops
from ktfast.ops.kernels import backends
from ktfast.ops.kernels.kernel import Kernel
from ktfast.ops.verify import Case

MEMORY, HYPER = Case((3, 2), 4, 5), Case((3, 2), 4, 5, rounds=2, lags=1)
PACKED = Case((3, 2), 4, 5, packed=True)


@pytest.fixture(autouse=True)
def no_kernel_runs(monkeypatch):
    monkeypatch.setattr(Kernel, "forward", lambda *arguments, **more: pytest.fail("a kernel ran"))


@pytest.mark.parametrize(
    ("case", "name", "value", "error", "message"),
    [
        (MEMORY, "weights", torch.ones(3, 4), ValueError, "weights must have 3 dimensions"),
        (MEMORY, "weights", [1.0], TypeError, "weights must be a tensor"),
        (MEMORY, "weights", torch.ones(2, 3, 257), ValueError, "weights must have 1 to 256 slots"),
        (MEMORY, "erase", torch.ones(2, 3, 0), ValueError, "erase must have 1 to 256 columns"),
        (MEMORY, "erase", torch.ones(2, 4, 5), ValueError, r"erase must have shape \[2, 3, 5\]"),
        (
            MEMORY,
            "add",
            torch.ones(2, 3, 5, dtype=torch.int64),
            TypeError,
            "add must have a floating",
        ),
        (MEMORY, "add", torch.ones(2, 3, 5).double(), TypeError, "add is torch.float64"),
        (MEMORY, "add", torch.ones(2, 3, 5, device="meta"), ValueError, "add is on meta"),
        (MEMORY, "state", torch.ones(3, 4, 5), ValueError, r"memory must have shape \[4, 5\] or"),
        (HYPER, "state", torch.ones(2, 1, 4, 5), ValueError, "state must have shape"),
        (HYPER, "pool_weight", torch.ones(4), ValueError, "parameters.pool_weight"),
        (HYPER, "history_weight", torch.ones(5, 35), ValueError, "parameters.history_weight"),
        (HYPER, "history_bias", None, TypeError, "parameters.history_bias"),
        (HYPER, "add_mix_bias", torch.ones(5).double(), TypeError, "parameters.add_mix_bias"),
    ],
)
def test_wrong_tensors(case, name, value, error, message):
    with pytest.raises(error, match=message):
        case.run(case.inputs() | {name: value})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("case", "lengths", "error"),
    [
        (MEMORY, [3, 2], TypeError),
        (MEMORY, torch.tensor([3.0, 2.0]), TypeError),
        (MEMORY, torch.tensor([3]), ValueError),
        (MEMORY, torch.tensor([4, 2]), ValueError),
        (HYPER, torch.tensor([-1, 2]), ValueError),
        (PACKED, torch.tensor([3, 1]), ValueError),
        (PACKED, torch.tensor([[3, 2]]), ValueError),
        (PACKED, torch.tensor([3, 2], device="meta"), ValueError),
    ],
)
def test_wrong_lengths(case, lengths, error, dtype):
    with pytest.raises(error, match="lengths"):
        case.run({name: each.to(dtype) for name, each in case.inputs().items()}, lengths)


@pytest.mark.parametrize(
    "setting",
    [
        {"slots": 0},
        {"dim": 257},
        {"rounds": 9},
        {"rounds": 1.5},
        {"lags": 6},
        {"deltas": (1.0,)},
        {"deltas": (1, torch.nan)},
    ],
)
def test_wrong_layer_settings(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        nn.HyperMemory(**{"slots": 4, "dim": 5} | setting)


@pytest.mark.parametrize("layer", [nn.KeyValueMemory, nn.HyperMemory])
def test_a_layer_names_its_own_arguments(layer):
    with pytest.raises(ValueError, match=r"values must have shape \[B, T, 5\]"):
        layer(4, 5)(torch.ones(2, 3, 4), torch.ones(2, 3, 6))


def test_the_raw_op_checks_its_pointers(monkeypatch):
    monkeypatch.undo()
    rows = torch.ones(2, 3, 5)
    assert ops.memory_scan(rows, rows, rows, torch.ones(5, 5))[0].shape == rows.shape
    with pytest.raises(ValueError, match=r"contiguous torch\.float32 tensor \[2, 3, 5\]"):
        torch.ops.ktfast.memory_scan_inference(torch.ones(5, 5), None, rows, rows, rows[:, :2])


def test_cuda_without_kernels_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(backends, "cuda_kernels", lambda: None)
    monkeypatch.setattr(backends.cpu_kernels, "cuda_note", "Install nvcc.")
    with pytest.raises(RuntimeError, match=r"no CUDA kernels\. Install nvcc"):
        backends.backend_for(torch.device("cuda", 63))
