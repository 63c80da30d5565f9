"""The machine's name, its measured peak rate, and the memory that a call adds."""

import ctypes
import gc
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ktfast.ops.kernels import buffers


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _multiply_adds() -> Callable[[], float]:
    """Runs peak.cpp on each of PyTorch's threads, and gives the operations done."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("peak.cpp"), f"{folder}/peak.so"
        options = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run(["c++", *options, source, "-o", built], check=True)
        loop = ctypes.CDLL(built).multiply_adds
    loop.restype, threads = ctypes.c_double, torch.get_num_threads()
    return lambda: sum(ThreadPoolExecutor(threads).map(loop, [20_000_000] * threads))


def peak_flops(device: torch.device) -> float:
    """Float32: a loop of bare multiply-adds on a CPU, and a large matrix product on a GPU."""
    on_cpu, rates = _multiply_adds(), []
    square = torch.randn(4096, 4096, device=device) if device.type == "cuda" else None
    for _ in range(5):
        wait(device)
        started = time.perf_counter()
        flops = on_cpu() if square is None else 2 * (square @ square).numel() * len(square)
        wait(device)
        rates.append(flops / (time.perf_counter() - started))
    return max(rates)


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def added_bytes(run: Callable[[], object], device: torch.device) -> int | None:
    """At the call's peak, with nothing kept from earlier calls."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        return None
    buffers._spares.clear()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    run()
    return max(resident("VmHWM") - before, 0)
