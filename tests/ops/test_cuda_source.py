"""The CUDA source without a GPU: under the emulator with ASan, and through ptxas for a T4."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from ktfast.ops import backends

ROOT = Path(__file__).parents[2]
CUDA = ROOT / "csrc/cuda"
pytestmark = pytest.mark.xdist_group("emulator")


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="module")
def emulate(tmp_path_factory):
    require(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux")
    import pybind11

    folder = tmp_path_factory.mktemp("emulator")
    includes = (
        ROOT / "tests/emulator",
        ROOT / "csrc",
        pybind11.get_include(),
        sysconfig.get_path("include"),
    )
    compiler = [
        "g++",
        "-std=c++17",
        "-fPIC",
        "-fvisibility=hidden",
        *(f"-I{each}" for each in includes),
    ]
    # Fibers switch stacks behind ASan's back, so it watches only tensors and shared memory.
    sanitized = ["-O1", "-fsanitize=address", "--param=asan-stack=0", "-xc++", CUDA / "launch.cu"]
    subprocess.run([*compiler, *sanitized, "-c", "-o", folder / "kernels.o"], check=True)
    bindings = ['-DKT_BUILT_WITH="emulator"', CUDA / "module.cpp", folder / "kernels.o"]
    subprocess.run(
        [*compiler, *bindings, "-shared", "-fsanitize=address", "-o", folder / "_cuda.so"],
        check=True,
    )
    preloads = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "KTFAST_TEST_EMULATOR": "1",
        "PYTHONPATH": os.pathsep.join([str(folder), *sys.path]),
        "LD_PRELOAD": " ".join(preloads),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, *arguments],
            env=environment | variables,
            capture_output=True,
            text=True,
        )

    return run


KERNEL_TESTS = (
    "-m",
    "pytest",
    "-q",
    "-s",
    "-p",
    "no:cacheprovider",
    Path(__file__).with_name("test_kernels.py"),
)
SCRIPT = """
import sys, torch, _cuda
from ktfast.ops import backends, verify
backend = backends.Backend(_cuda, torch.device("cpu"), "emulated CUDA")
"""


@pytest.mark.parametrize("order", ["rising", "falling"])
def test_kernels_under_the_emulator(emulate, order):
    result = emulate(
        *KERNEL_TESTS,
        *(["-k", "matches_reference"] if order == "falling" else []),
        EMULATOR_ORDER=order,
    )
    assert result.returncode == 0 and " passed" in result.stdout, (
        result.stdout[-4000:] + result.stderr[-4000:]
    )


def test_a_planted_missing_barrier_fails(emulate):
    def first_barrier(name):
        return next(
            str(number)
            for number, line in enumerate((CUDA / name).read_text().splitlines(), 1)
            if "barrier();" in line
        )

    lines = [first_barrier("memory_scan.h"), first_barrier("hyper_scan.h")]
    script = f"""{SCRIPT}
import os
with backends.using(backend):
    for rounds, line in zip([None, 2], {lines}):
        for skipped in "0", line:
            os.environ["EMULATOR_SKIP_BARRIER"] = skipped
            errors = verify.errors(verify.Case((3,), 50, 40, rounds), backend.device)
            print(max(errors.values()) <= verify.TOLERANCE)
"""
    result = emulate("-c", script)
    assert result.stdout.split() == ["True", "False", "True", "False"], result.stderr


def test_a_planted_short_buffer_trips_asan(emulate):
    script = f"""{SCRIPT}
backend.address = lambda tensor, *rest: 0 if tensor is None else tensor.data_ptr()
backend.empty = lambda shape: torch.empty(torch.Size(shape).numel() - 1)
with backends.using(backend):
    case = verify.Case((3,), 4, 8)
    case.run(case.inputs())
"""
    assert "heap-buffer-overflow" in emulate("-c", script).stderr


def test_sm_75_has_no_spills(tmp_path):
    require(shutil.which("nvcc"), "nvcc")
    command = [
        "nvcc",
        "-std=c++17",
        "-O3",
        "-arch=sm_75",
        "-cubin",
        "-Xptxas=-v",
        f"-I{CUDA / 'platform'}",
    ]
    report = subprocess.run(
        [*command, CUDA / "launch.cu", "-o", tmp_path / "kernels.cubin"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    frames = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report
    )
    assert len(frames) == report.count("Compiling entry function") == 8
    assert set(frames) == {("0", "0", "0")}, report
    assert "smem" not in report  # all shared memory is dynamic, which the next test covers


def test_every_size_fits_a_t4():
    kernels = backends.cuda_kernels()
    require(kernels, "a build with CUDA")
    assert (
        max(
            max(kernels.shared_bytes(slots, dim))
            for slots in range(1, 257)
            for dim in range(1, 257)
        )
        <= 64 * 1024
    )
    assert (
        min(kernels.shared_bytes(50, 100)[2:]) > 2 * 50 * 100 * 4
    )  # the papers' size keeps two planes on chip
