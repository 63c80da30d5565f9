"""Finds the compiled kernels for a device, and is the one place where tensors become pointers."""

import importlib
import importlib.util
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

import torch  # before the extension, so that both use PyTorch's OpenMP
from torch import Tensor

from ktfast.ops import derivatives
from ktfast.ops.kernels import buffers

if not importlib.util.find_spec("ktfast._cpu"):
    raise ImportError("ktfast's kernels are not built; run `pip install .` in its source folder")
cpu_kernels = importlib.import_module("ktfast._cpu")
_chosen: "dict[torch.device, Backend]" = {}


class Backend:
    """One compiled module on one device."""

    def __init__(self, kernels: ModuleType, device: torch.device, name: str, isa: int = 0) -> None:
        self.kernels, self.device, self.name, self.isa = kernels, device, name, isa
        self.is_cpu = kernels is cpu_kernels
        self._lanes: int = kernels.lanes((1, isa, 0, 0))

    def pitch(self, dim: int) -> int:
        """The row length of the kernels' own buffers."""
        return (dim + self._lanes - 1) // self._lanes * self._lanes

    def half_pitch(self, slots: int, dim: int) -> int:
        """The same on tensor cores, or 0 where the hypernetwork cannot use them."""
        return 0 if self.is_cpu else self.kernels.half_pitch(int(slots), int(dim))

    def launch(self) -> tuple[int, int, int, int]:
        if self.device.type == "cuda":
            return 1, 0, self.device.index, torch.cuda.current_stream(self.device).cuda_stream
        return torch.get_num_threads(), self.isa, 0, 0

    def run(self, kernel: str, *arguments: object) -> None:
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                getattr(self.kernels, kernel)(*arguments)
        else:
            getattr(self.kernels, kernel)(*arguments)

    def is_capturing(self) -> bool:
        """Whether launches are going into a CUDA graph."""
        return self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()

    def width(self) -> int:
        """About how many students it takes to keep the device busy."""
        return 2 * torch.get_num_threads() if self.is_cpu else 256

    def empty(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        if self.is_cpu and dtype is torch.float32 and math.prod(shape) >= buffers.SMALLEST:
            return buffers.empty(shape)
        return torch.empty(shape, dtype=dtype, device=self.device)

    def address(
        self, tensor: Tensor | None, shape: Sequence[int], dtype: torch.dtype = torch.float32
    ) -> int:
        if tensor is None:
            return 0
        if not (
            tensor.shape == shape
            and tensor.dtype is dtype
            and tensor.device == self.device
            and tensor.is_contiguous()
        ):
            raise ValueError(
                f"a ktfast kernel needs a contiguous {dtype} tensor {list(shape)} on "
                f"{self.device}; got {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            )
        return tensor.data_ptr()


def instruction_sets() -> list[str]:
    """Those that were built and that this processor runs, slowest first."""
    return cpu_kernels.instruction_sets()


def cpu_backend(isa: str) -> Backend:
    if isa not in instruction_sets():
        raise ValueError(f"KTFAST_ISA must be one of {instruction_sets()} here; got {isa!r}")
    return Backend(
        cpu_kernels, torch.device("cpu"), f"fused C++ ({isa})", instruction_sets().index(isa)
    )


def cuda_kernels() -> ModuleType | None:
    return (
        importlib.import_module("ktfast._cuda")
        if importlib.util.find_spec("ktfast._cuda")
        else None
    )


def backend_for(device: torch.device) -> Backend:
    """The kernels for a CPU or CUDA device."""
    return _chosen.get(device) or _chosen.setdefault(device, _best(device))


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    """Runs the ops on a particular build of the kernels, in order to check it."""
    usual, _chosen[backend.device] = backend_for(backend.device), backend
    try:
        yield
    finally:
        _chosen[backend.device] = usual


def _best(device: torch.device) -> Backend:
    if device.type == "cpu":
        return cpu_backend(os.environ.get("KTFAST_ISA") or instruction_sets()[-1])
    kernels = cuda_kernels()
    if kernels is None:
        raise RuntimeError(f"this build of ktfast has no CUDA kernels. {cpu_kernels.cuda_note}")
    return Backend(kernels, device, "fused CUDA")


def has_kernels(device: torch.device) -> bool:
    # ROCm calls its devices "cuda" too.
    return device.type == "cpu" or (device.type == "cuda" and torch.version.hip is None)


def is_plain_cpu(x: Tensor) -> bool:
    """Whether a kernel that only the CPU has can stand in for PyTorch's own operation on `x`."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype is torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not derivatives.are_transformed()
    )


def describe(device: torch.device) -> str:
    """What runs the ops on this device."""
    return backend_for(device).name if has_kernels(device) else "PyTorch reference (no kernel)"
