"""Where a run happens: its device, its place among processes, and its random numbers."""

import atexit
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed

from ktfast.errors import KtfastError
from ktfast.ops import backends

Device = str | torch.device | None
CPU = torch.device("cpu")


def choose(device: Device = None) -> torch.device:
    """By default a CUDA GPU if PyTorch sees one, and this process's own under torchrun."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda" and chosen.index is None and "LOCAL_RANK" in os.environ:
            chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        chosen = torch.empty(0, device=chosen).device
        backends.describe(chosen)
    except (RuntimeError, AssertionError, ImportError, ValueError) as error:
        raise KtfastError(f"cannot use device '{device}': {str(error).splitlines()[0]}") from error
    return chosen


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


def join_processes(device: torch.device) -> None:
    """Joins the other processes that torchrun started, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)


def process_rank() -> tuple[int, int]:
    """This process's number, and how many are training together."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds PyTorch, and afterwards gives the caller their own random state back."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield
