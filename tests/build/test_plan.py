"""What the build downloads, compiles and says on each kind of machine."""

import re
from pathlib import Path

import pytest

from build_support.nvcc import WHEELS
from build_support.plan import downloads, make_plan
from ktfast.ops.kernels import backends

FROM_T4 = (75, 80, 86, 89, 90, 100, 120)


@pytest.mark.parametrize(
    ("toolkit", "driver", "gpus", "expected"),
    [
        ("13.0", None, [], FROM_T4),
        ("12.9", None, [], (70, *FROM_T4)),
        ("12.4", None, [], (70, 75, 80, 86, 89, 90)),
        ("13.0", "13.0", [], FROM_T4),  # a cluster's login node
        ("13.0", "13.2", [90, 75, 90], (75, 90)),
        ("13.0", "13.0", [120], (120,)),
        ("13.0", "13.0", [103], (103,)),
        ("13.0", "13.0", [70, 80], (80,)),
        ("12.9", "13.0", [60, 70], (70,)),
        ("12.9", "12.2", [75], (75,)),  # minor versions are compatible
        ("12.4", "13.0", [120], (90,)),  # through PTX
    ],
)
def test_a_toolkit_that_serves_is_used(machine, toolkit, driver, gpus, expected):
    path = machine.add_nvcc(toolkit)
    if driver:
        machine.add_driver(driver, gpus)
    plan = make_plan()
    assert (plan.compiler.path, plan.architectures, plan.note) == (path, expected, "")
    assert downloads() == []


@pytest.mark.parametrize("toolkit", [None, "11.8"])
@pytest.mark.parametrize(("gpus", "expected"), [([75], (75,)), ([70, 100], (100,)), ([], FROM_T4)])
def test_a_driver_alone_brings_the_compiler(machine, toolkit, gpus, expected):
    machine.add_driver("13.1", gpus)
    if toolkit:
        machine.add_nvcc(toolkit)
    assert downloads() == [WHEELS]
    path = machine.add_wheels()
    plan = make_plan()
    assert (plan.compiler.path, plan.architectures) == (path, expected)
    assert plan.compiler.environment()["LIBRARY_PATH"] == str(Path(path).parents[1] / "lib")


@pytest.mark.parametrize(
    ("toolkit", "driver", "gpus", "note"),
    [
        (None, None, [], "no nvcc.*no NVIDIA driver; install driver 580"),
        ("11.8", None, [], "nvcc 11.8 .* is older than CUDA 12.*set CUDA_HOME"),
        (None, "12.4", [75], "only CUDA 12.4.*driver to 580 or later, or install a CUDA 12"),
        ("13.0", "12.8", [80], "nvcc 13.0 .* is newer than the driver.*driver to 580"),
        ("12.4", "11.4", [75], "newer than the driver.*driver to 580 or later, then"),
        (None, "13.0", [70], "cannot build for a V100; install a CUDA 12 toolkit"),
        ("13.0", "13.0", [70], "cannot build for sm_70.*install a CUDA 12 toolkit"),
        ("11.8", "11.4", [70], "driver to 525 or later, install a CUDA 12 toolkit"),
        ("12.9", "13.0", [60], "V100 .* or newer.*only sm_60; use the CPU"),
        (None, "13.0", [61], "V100 .* or newer.*only sm_61; use the CPU"),
    ],
)
def test_a_cpu_build_says_why_and_what_to_do(machine, toolkit, driver, gpus, note):
    if toolkit:
        machine.add_nvcc(toolkit)
    if driver:
        machine.add_driver(driver, gpus)
    plan = make_plan()
    assert plan.compiler is None and re.search(note, plan.note), plan.note
    assert downloads() == []


def test_a_stub_is_no_driver(machine):
    machine.add_driver(None)
    assert downloads() == [] and "no NVIDIA driver" in make_plan().note


def test_without_isolation_the_note_names_the_wheels(machine):
    machine.add_driver("13.0", [75])
    assert f"pip install '{WHEELS}'" in make_plan().note


def test_compilers_are_tried_in_order(machine):
    machine.add_driver("13.0", [75])
    for place in "standard", "path", "home":
        path = machine.add_nvcc("13.0", place)
        assert make_plan().compiler.path == path


def test_a_compiler_that_the_driver_cannot_run_is_passed_over(machine):
    machine.add_driver("12.4", [75])
    machine.add_nvcc("13.0", "home")
    path = machine.add_nvcc("12.4", "standard")
    assert make_plan().compiler.path == path


def test_a_host_compiler_that_nvcc_refuses(machine, monkeypatch):
    machine.add_driver("12.4", [75])
    machine.add_nvcc("12.4", error="In file included\n#error -- unsupported GNU version!")
    assert re.search(r"\(#error -- unsupported GNU version!\); set CUDAHOSTCXX", make_plan().note)
    monkeypatch.setenv("CUDAHOSTCXX", "older-g++")
    assert make_plan().architectures == (75,)


@pytest.mark.parametrize(
    ("program", "note"),
    [("", "does not start"), ("#!/bin/sh\nexit 3", "status 3"), ("#!/bin/sh", "its version")],
)
def test_a_broken_nvcc(machine, program, note):
    Path(machine.add_nvcc("13.0")).write_text(program)
    assert note in make_plan().note


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("90,75", (75, 90)),
        ("8.6; 12.0 7.5", (75, 86, 120)),
        ("100,90,90", (90, 100)),
        ("all", FROM_T4),
    ],
)
def test_named_architectures_are_built_whatever_the_machine_runs(machine, asked, expected):
    machine.add_driver("12.4", [60])
    machine.add_nvcc("13.0")
    machine.ask_for(asked)
    assert make_plan().architectures == expected


@pytest.mark.parametrize(("asked", "expected"), [("120", [WHEELS]), ("70,120", []), ("90", [])])
def test_named_architectures_bring_the_compiler_only_if_it_helps(machine, asked, expected):
    machine.add_driver("13.0", [75])
    machine.add_nvcc("12.4")
    machine.ask_for(asked)
    assert downloads() == expected


@pytest.mark.parametrize(
    ("toolkit", "asked", "message"),
    [
        (None, "75", "no nvcc"),
        (None, "all", "no nvcc"),
        ("11.8", "75", "older than CUDA 12"),
        ("13.0", "70,75", "cannot build for sm_70,.*CUDA 12 toolkit"),
        ("12.4", "120", "cannot build for sm_120"),
        ("12.4", "60", "from 70 up"),
        ("12.4", "turing", "must be 'off'"),
    ],
)
def test_a_request_that_cannot_be_met_stops_the_build(machine, toolkit, asked, message):
    if toolkit:
        machine.add_nvcc(toolkit)
    machine.ask_for(asked)
    with pytest.raises(SystemExit, match=message):
        make_plan()


def test_local_builds_the_least(machine):
    machine.ask_for("local")
    assert make_plan().compiler is None
    machine.add_nvcc("12.9")
    assert make_plan().architectures == (75,)
    machine.add_driver("13.0", [90])
    assert make_plan().architectures == (90,)


def test_off(machine):
    machine.add_driver("13.0", [75])
    machine.ask_for("OFF")
    assert downloads() == []
    machine.add_nvcc("13.0")
    assert make_plan().compiler is None and "unset it" in make_plan().note


def test_this_build_has_either_cuda_kernels_or_a_note():
    assert bool(backends.cpu_kernels.cuda_note) == (backends.cuda_kernels() is None)
