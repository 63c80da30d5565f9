"""Builds the kernels with CMake and Ninja. Everything else is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ARCHITECTURES = os.environ.get("KTFAST_CUDA_ARCHS", "75,80,86,89,90")


def find_nvcc() -> str | None:
    if ARCHITECTURES.lower() == "off":
        return None
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which(f"{home}/bin/nvcc") if home else None
    nvcc = nvcc or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None and "KTFAST_CUDA_ARCHS" in os.environ:
        sys.exit("KTFAST_CUDA_ARCHS is set, but there is no nvcc on PATH or in CUDA_HOME")
    return nvcc


def cuda_options(nvcc: str) -> list[str]:
    """Machine code for each architecture, and PTX for the newest."""
    names = re.split(r"[,; ]+", ARCHITECTURES.replace(".", "").strip())
    if not all(name.isdigit() for name in names):
        sys.exit(f"KTFAST_CUDA_ARCHS must be 'off' or a list such as 75,90; got {ARCHITECTURES!r}")
    *older, newest = sorted(set(names), key=int)
    targets = ";".join([*(f"{name}-real" for name in older), newest])
    return [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={targets}"]


NVCC = find_nvcc()


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        output = Path(self.get_ext_fullpath("ktfast._cpu")).resolve().parent
        for stale in output.glob("_cuda.*"):
            stale.unlink()
        options = [
            "--fresh",
            "-GNinja",
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *(cuda_options(NVCC) if NVCC else []),
        ]
        subprocess.run(["cmake", "-S.", f"-B{self.build_temp}", *options], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(
    ext_modules=[Extension(f"ktfast.{name}", []) for name in ["_cpu", "_cuda"][: 2 if NVCC else 1]],
    cmdclass={"build_ext": CMakeBuild},
)
