"""A pretend machine: a mock of NVIDIA's driver library, and mock nvcc programs."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))  # build_support is not installed
from build_support import driver, nvcc

# What each mock prints for --list-gpu-code. The real list is not sorted either.
CODES = {
    "11.8": "35 37 50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "12.4": "50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "12.9": "50 52 53 60 61 62 70 72 75 80 86 87 89 90 100 101 103 120 121",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}
NVCC = """#!/bin/sh
case "$*" in
  --version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
  --list-gpu-code) printf 'sm_%s\\n' {codes} ;;
  *"-ccbin older-g++"*) ;;
  *) {compile} ;;
esac
"""


class Machine:
    """It starts with no driver and no compiler."""

    def __init__(self, folder, library, monkeypatch):
        self.folder, self.library, self.patch = folder, library, monkeypatch
        for name in "KTFAST_CUDA_ARCHS", "CUDAHOSTCXX", "MOCK_CUDA", "LIBRARY_PATH":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("CUDA_HOME", str(folder / "home"))
        monkeypatch.setenv("PATH", str(folder / "path/bin"))
        monkeypatch.setattr(nvcc, "STANDARD_HOME", str(folder / "standard"))
        monkeypatch.setattr(driver, "LIBRARY", str(folder / "absent.so"))
        monkeypatch.setattr(metadata, "files", self._package_files)

    def _package_files(self, name):
        found = next(iter(metadata.distributions(name=name, path=[str(self.folder)])), None)
        if not found:
            raise metadata.PackageNotFoundError(name)
        return found.files

    def add_driver(self, version, gpus=()):
        """Without a version, the library is a toolkit's stub."""
        self.patch.setattr(driver, "LIBRARY", str(self.library))
        self.patch.setenv("MOCK_GPUS", " ".join(map(str, gpus)))
        if version:
            major, minor = map(int, version.split("."))
            self.patch.setenv("MOCK_CUDA", str(1000 * major + 10 * minor))

    def add_nvcc(self, version, place="path", error=None):
        path = self.folder / place / "bin/nvcc"
        path.parent.mkdir(parents=True)
        outcome = f"echo '{error}' >&2; exit 1" if error else ""
        path.write_text(NVCC.format(version=version, codes=CODES[version], compile=outcome))
        path.chmod(0o755)
        return str(path)

    def add_wheels(self):
        path = self.add_nvcc("13.0", "nvidia/cu13")
        (self.folder / "nvidia/cu13/lib").mkdir()
        (self.folder / "nvidia/cu13/lib/libcudart_static.a").touch()
        info = self.folder / "nvidia_cuda_nvcc-13.0.88.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: nvidia-cuda-nvcc\nVersion: 13.0.88\n")
        (info / "RECORD").write_text("nvidia/cu13/bin/nvcc,,\n")
        return path

    def ask_for(self, architectures):
        self.patch.setenv("KTFAST_CUDA_ARCHS", architectures)


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


@pytest.fixture
def machine(tmp_path, mock_driver, monkeypatch):
    return Machine(tmp_path, mock_driver, monkeypatch)
