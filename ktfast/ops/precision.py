"""Where a GPU may compute in less than float32."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

_this_thread = threading.local()


@contextmanager
def tensor_cores(enabled: bool = True) -> Iterator[None]:
    """Within this, in this thread, ktfast's ops do or do not use a GPU's tensor cores.

    Elsewhere `hyper_scan` and `monotonic_attention` use them under autocast. Unlike autocast, this
    changes no other operation, and so needs no `GradScaler`. Backward follows its forward call.

    Args:
        enabled: Whether to use them, where the device and the sizes allow.

    Returns:
        A context manager.

    Example:
        >>> with ktfast.ops.tensor_cores():
        ...     reads, _ = ktfast.nn.HyperMemory(4, 8)(torch.rand(2, 7, 4), torch.rand(2, 7, 8))
    """
    previous, _this_thread.tensor_cores = getattr(_this_thread, "tensor_cores", None), enabled
    try:
        yield
    finally:
        _this_thread.tensor_cores = previous


def wants_tensor_cores(tensor: Tensor) -> bool:
    wanted = getattr(_this_thread, "tensor_cores", None)
    if wanted is None:
        return torch.is_autocast_enabled("cpu" if tensor.is_cpu else "cuda")
    return wanted


class _WithoutTF32:
    """PyTorch's switches belong to the process, so the last thread to leave puts them back."""

    def __init__(self) -> None:
        self.lock, self.inside = threading.Lock(), 0
        self.previous: list[Any] = []
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        # From 2.9 on, reading the older switch is an error once a program has set the newer one.
        is_newer = hasattr(cudnn, "fp32_precision")
        self.owners = matmul, cudnn.rnn if is_newer else cudnn
        self.name = "fp32_precision" if is_newer else "allow_tf32"
        self.off = "ieee" if is_newer else False

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.previous = [getattr(owner, self.name) for owner in self.owners]
                for owner in self.owners:
                    setattr(owner, self.name, self.off)
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                for owner, value in zip(self.owners, self.previous, strict=True):
                    setattr(owner, self.name, value)


_without_tf32 = _WithoutTF32()


@contextmanager
def float32(device: torch.device) -> Iterator[None]:
    """On a GPU: no autocast, no tensor cores and no TF32, which cuDNN's LSTM uses by default."""
    if device.type == "cpu":
        yield
        return
    no_autocast = torch.autocast("cuda", enabled=False) if device.type == "cuda" else nullcontext()
    with _without_tf32, no_autocast, tensor_cores(False):
        yield
