"""The CUDA source without a GPU: under the emulator with ASan, and through ptxas for a T4."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from torch.utils import backend_registration

from ktfast.ops.kernels import backends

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
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT / "tests/emulator"), *sys.path]),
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
    *(
        Path(__file__).with_name(f"test_{each}.py")
        for each in ("kernels", "tensor_cores", "attention")
    ),
)
FIRST_USE = Path(__file__).with_name("test_first_use.py")
SCRIPT = """
import sys, torch, _cuda
from ktfast.ops import verify
from ktfast.ops.kernels import backends
backend = backends.Backend(_cuda, torch.device("cpu"), "emulated CUDA")
"""


@pytest.mark.parametrize("order", ["rising", "falling"])
def test_kernels_under_the_emulator(emulate, order):
    result = emulate(
        *KERNEL_TESTS,
        *(["-k", "matches_reference"] if order == "falling" else [FIRST_USE]),
        EMULATOR_ORDER=order,
    )
    assert result.returncode == 0 and " passed" in result.stdout, (
        result.stdout[-4000:] + result.stderr[-4000:]
    )


def test_the_first_use_catches_a_planted_missing_barrier(emulate):
    def barrier_after(name, landmark):
        text = (CUDA / name).read_text()
        return str(text.count("\n", 0, text.index("barrier();", text.index(landmark))) + 1)

    lines = [
        barrier_after("memory_scan.h", "void stage("),
        barrier_after("hyper_scan.h", "(30, 31)"),
    ]
    script = f"""{SCRIPT}
import os
with backends.using(backend):
    for rounds, line in zip([None, 2], {lines}):
        for skipped in line, "0":
            os.environ["EMULATOR_SKIP_BARRIER"] = skipped
            case = verify.Case((3,), 50, 40, rounds)
            try:
                print(max(verify.errors(case, backend.device).values()) <= case.tolerance)
            except RuntimeError as error:
                print("refused" if "from the reference" in str(error) else error)
"""
    result = emulate("-c", script)
    assert result.stdout.split() == ["refused", "True", "refused", "True"], result.stderr


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this PyTorch cannot make a device in Python",
)
def test_training_through_the_kernels_matches_the_cpu(emulate, answers, tmp_path, request):
    try:
        data = next((request.getfixturevalue("real_data") / "benchmarks/assist2009").glob("fold1*"))
    except pytest.skip.Exception:
        answers.to_csv(data := tmp_path / "answers.csv", index=False)
    result = emulate(ROOT / "tests/emulator/main_job.py", data, "8", "10")
    assert result.returncode == 0, result.stderr[-4000:]
    cpu, single, mixed = map(json.loads, result.stdout.splitlines())
    assert single["losses"] == pytest.approx(cpu["losses"], rel=1e-5)
    assert mixed["losses"] == pytest.approx(cpu["losses"], rel=2e-4)
    assert "hyper_backward" in single["fit"] and "half_hyper_forward" not in single["fit"]
    assert "half_hyper_backward" in mixed["fit"] and mixed["predict"] == ["hyper_forward"]


def test_a_planted_short_buffer_trips_asan(emulate):
    script = f"""{SCRIPT}
backend.address = lambda tensor, *rest: 0 if tensor is None else tensor.data_ptr()
backend.empty = lambda shape, dtype=None: torch.empty(torch.Size(shape).numel() - 1)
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
    assert len(frames) == report.count("Compiling entry function") == 21
    assert set(frames) == {("0", "0", "0")}, report
    assert "smem" not in report  # all shared memory is dynamic, which the next test covers


def test_every_size_fits_a_t4():
    kernels = backends.cuda_kernels()
    require(kernels, "a build with CUDA")
    sizes = range(1, 257)
    assert max(kernels.shared_bytes(slots, dim) for slots in sizes for dim in sizes) <= 64 * 1024
    assert kernels.half_pitch(50, 100) and kernels.half_pitch(20, 50)  # the papers' sizes
