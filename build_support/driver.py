"""Asks NVIDIA's driver what it can run. This needs no toolkit and no PyTorch."""

import ctypes
from dataclasses import dataclass

LIBRARY = "libcuda.so.1"
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CUdevice_attribute in cuda.h


@dataclass(frozen=True)
class Driver:
    version: tuple[int, int]  # the newest CUDA that it supports
    gpus: tuple[int, ...]  # the visible GPUs' architectures, such as 75, oldest first


def find_driver() -> Driver | None:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(library, function)(ctypes.byref(answer), *arguments):
            raise OSError(f"{function} returned {status}")
        return answer.value

    try:
        version = ask("cuDriverGetVersion")
    except OSError:  # a toolkit's stub of the library
        return None
    try:
        count = ask("cuDeviceGetCount") if library.cuInit(0) == 0 else 0
        gpus = {
            10 * ask("cuDeviceGetAttribute", CAPABILITY_MAJOR, device)
            + ask("cuDeviceGetAttribute", CAPABILITY_MINOR, device)
            for device in (ask("cuDeviceGet", index) for index in range(count))
        }
    except OSError:
        gpus = set()
    return Driver((version // 1000, version % 1000 // 10), tuple(sorted(gpus)))
