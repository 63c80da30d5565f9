"""Where a run happens: its device and its random numbers."""

import os
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ktfast import ops
from ktfast.errors import KtfastError
from ktfast.ops.kernels import backends

Device = str | torch.device | None
CPU = torch.device("cpu")


def choose(device: Device = None) -> torch.device:
    """The named device, which must work. By default a GPU that works, or else the CPU.

    Under torchrun, the GPU is this process's own.
    """
    if device is None:
        return _working(["cuda"])[0]
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda" and chosen.index is None and "LOCAL_RANK" in os.environ:
            chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        one = torch.ones(1, 1, 1, device=chosen)
        if not one.is_cpu:  # only a launch shows that the build suits the driver and the GPU
            ops.memory_scan(one, one, one, one)
    except (RuntimeError, AssertionError, ImportError, ValueError) as error:
        raise KtfastError(f"cannot use device '{device}': {str(error).splitlines()[0]}") from error
    return one.device


def every_gpu() -> list[torch.device]:
    """Those that work, or else the CPU."""
    return _working([f"cuda:{index}" for index in range(torch.cuda.device_count())])


def _working(names: list[str]) -> list[torch.device]:
    if not torch.cuda.device_count():
        return [CPU]
    if not torch.cuda.is_available():
        _tell_once(
            f"using the CPU, as PyTorch's CUDA {torch.version.cuda} cannot start on this machine's "
            "NVIDIA driver; update the driver, or install a PyTorch built for an older CUDA"
        )
        return [CPU]
    found, faults = [], []
    for name in names:
        try:
            found.append(choose(name))
        except KtfastError as fault:
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:  # the other processes would wait for ever
                raise
            faults.append(str(fault))
    if faults:
        _tell_once(f"using {'the other GPUs' if found else 'the CPU'}; {faults[0]}")
    return found or [CPU]


@cache
def _tell_once(line: str) -> None:
    print(f"ktfast: {line}", file=sys.stderr, flush=True)


def describe(device: torch.device) -> str:
    detail = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{torch.get_num_threads()} threads"
    )
    return f"{device} ({detail}), {backends.describe(device)}"


def machine(device: torch.device) -> str:
    """What a measurement was made on."""
    listing = Path("/proc/cpuinfo").read_text("utf-8") if sys.platform == "linux" else ""
    found = re.search(r"model name\s*: (.*)", listing)
    processor = found[1] if found else platform.machine()
    return f"{processor}; {describe(device)}; torch {torch.__version__}"


def random_state_kept(device: torch.device) -> AbstractContextManager[None]:
    """Afterwards, PyTorch's random state is as it was."""
    return torch.random.fork_rng([device.index] if device.type == "cuda" else [])


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds PyTorch, and afterwards gives the caller their own random state back."""
    with random_state_kept(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Has a GPU sum in a fixed order. PyTorch's default for embeddings' gradients uses atomics."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    switches: Any = torch.utils.deterministic
    fills, switches.fill_uninitialized_memory = switches.fill_uninitialized_memory, False
    torch.set_deterministic_debug_mode("warn")
    try:
        with warnings.catch_warnings():
            # This concerns a cuBLAS handle on several streams; each thread has one of each.
            warnings.filterwarnings("ignore", "(?s).*CUBLAS_WORKSPACE_CONFIG")
            yield
    finally:
        torch.set_deterministic_debug_mode("default")
        switches.fill_uninitialized_memory = fills
