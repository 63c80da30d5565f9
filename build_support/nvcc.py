"""Finds NVIDIA's compilers, and asks each what it can build."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

STANDARD_HOME = "/usr/local/cuda"
OLDEST_VERSION = 12

# CUDA 12's wheels hold ptxas but no nvcc. Every CUDA 13 driver can run all that 13.0 builds.
WHEELS = "cuda-toolkit[nvcc,cccl]==13.0.*"
WHEELS_VERSION = (13, 0)
WHEELS_OLDEST_GPU = 75

TRIAL = "#include <cuda_fp16.h>\n#include <mma.h>\n#include <string>\n__global__ void trial() {}\n"


class Unusable(Exception):
    """A compiler cannot serve. The message says why, as a clause."""


class TrialFailed(Unusable):
    """It cannot compile NVIDIA's own headers, as when the system's C++ compiler is too new."""


@dataclass(frozen=True)
class Nvcc:
    path: str
    version: tuple[int, int]
    architectures: tuple[int, ...]

    def __str__(self) -> str:
        return f"nvcc {self.version[0]}.{self.version[1]} ({self.path})"

    def try_compiling(self, architecture: int) -> None:
        host = os.environ.get("CUDAHOSTCXX")  # which CMake obeys too
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.cu")
            source.write_text(TRIAL)
            options = [
                "-std=c++17",
                f"-arch=sm_{architecture}",
                *(["-ccbin", host] if host else []),
            ]
            try:
                _run(self.path, *options, "-c", str(source), "-o", f"{source}.o")
            except Unusable as error:
                raise TrialFailed(error) from None

    def environment(self) -> dict[str, str]:
        """For the build. In NVIDIA's wheels the runtime is in lib, while nvcc looks in lib64."""
        folder = Path(self.path).resolve().parents[1] / "lib"
        if not (folder / "libcudart_static.a").exists():
            return dict(os.environ)
        folders = filter(None, [str(folder), os.environ.get("LIBRARY_PATH")])
        return os.environ | {"LIBRARY_PATH": os.pathsep.join(folders)}


def find_compilers() -> list[str]:
    """In CUDA_HOME, on PATH, in the standard folder and in NVIDIA's wheel, in that order."""
    home = os.environ.get("CUDA_HOME")
    places = [home and f"{home}/bin/nvcc", "nvcc", f"{STANDARD_HOME}/bin/nvcc", _in_wheel()]
    distinct: dict[str, str] = {}
    for place in places:
        if place and (path := shutil.which(place)):
            distinct.setdefault(os.path.realpath(path), os.path.abspath(path))
    return list(distinct.values())


def examine(path: str) -> Nvcc:
    release = re.search(r"release (\d+)\.(\d+)", _run(path, "--version"))
    if not release:
        raise Unusable(f"{path} does not say its version")
    version = int(release[1]), int(release[2])
    if version[0] < OLDEST_VERSION:
        raise Unusable(f"{Nvcc(path, version, ())} is older than CUDA {OLDEST_VERSION}")
    codes = re.findall(r"\bsm_(\d+)\b", _run(path, "--list-gpu-code"))
    return Nvcc(path, version, tuple(sorted(map(int, codes))))


def _in_wheel() -> str | None:
    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        return None
    return next((str(file.locate()) for file in files if file.match("bin/nvcc")), None)


def _run(path: str, *arguments: str) -> str:
    try:
        result = subprocess.run(
            [path, *arguments], capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise Unusable(f"{path} does not start ({error.strerror})") from None
    if result.returncode:
        lines = result.stderr.strip().splitlines() or [f"status {result.returncode}"]
        first = next((line for line in lines if "error" in line), lines[0])
        raise Unusable(f"{path} fails here ({first.strip()[:300]})")
    return result.stdout
