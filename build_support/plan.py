"""Chooses the CUDA compiler and the architectures, or says why there will be no CUDA kernels."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from build_support import nvcc
from build_support.driver import Driver, find_driver
from build_support.nvcc import Nvcc, TrialFailed, Unusable

VARIABLE = "KTFAST_CUDA_ARCHS"
OLDEST_GPU = 70  # the first with tensor cores
WHOLE_RANGE = (70, 75, 80, 86, 89, 90, 100, 120)
T4 = 75
AGAIN = "then install ktfast again"


@dataclass(frozen=True)
class Request:
    """What KTFAST_CUDA_ARCHS asks for."""

    word: str = ""  # off, all or local
    listed: tuple[int, ...] = ()

    @property
    def is_explicit(self) -> bool:
        """Such a build may be meant for another machine, and must not go without CUDA."""
        return self.word == "all" or bool(self.listed)


@dataclass(frozen=True)
class Plan:
    compiler: Nvcc | None = None
    architectures: tuple[int, ...] = ()  # machine code for each, and PTX for the last
    note: str = ""  # without a compiler, one sentence: why, and what to do

    def __str__(self) -> str:
        if self.compiler:
            return f"CUDA kernels for {_names(self.architectures)}, with {self.compiler}."
        return f"No CUDA kernels. {self.note}"


def downloads() -> list[str]:
    """NVIDIA's compiler, if this machine can run what it builds and has no other that serves."""
    request, driver = _read_request(), find_driver()
    if request.word == "off" or not _wheels_serve(request, driver):
        return []
    return [] if _choose(request, driver).compiler else [nvcc.WHEELS]


def make_plan() -> Plan:
    request = _read_request()
    if request.word == "off":
        return Plan(note=f"{VARIABLE} was 'off' during the build; unset it, {AGAIN}.")
    plan = _choose(request, find_driver())
    if request.is_explicit and not plan.compiler:
        sys.exit(f"{VARIABLE} is set, but the CUDA kernels cannot be built. {plan.note}")
    return plan


def _read_request() -> Request:
    text = os.environ.get(VARIABLE, "").strip()
    if text.lower() in ("", "off", "all", "local"):
        return Request(word=text.lower())
    names = re.split(r"[,; ]+", text.replace(".", ""))
    if not all(name.isdecimal() and int(name) >= OLDEST_GPU for name in names):
        sys.exit(
            f"{VARIABLE} must be 'off', 'all', 'local', or a list of architectures from "
            f"{OLDEST_GPU} up, such as 75,90; got {text!r}"
        )
    return Request(listed=tuple(sorted(set(map(int, names)))))


def _own_gpus(request: Request, driver: Driver | None) -> tuple[int, ...]:
    """The machine's GPUs, if the build is for them."""
    return driver.gpus if driver and not request.is_explicit else ()


def _too_old_for_wheels(request: Request, driver: Driver | None) -> bool:
    """The build must cover all the listed architectures, or else at least one of the GPUs."""
    oldest = min(request.listed, default=max(_own_gpus(request, driver), default=T4))
    return oldest < nvcc.WHEELS_OLDEST_GPU


def _wheels_serve(request: Request, driver: Driver | None) -> bool:
    if not driver or driver.version < nvcc.WHEELS_VERSION:
        return False
    return not _too_old_for_wheels(request, driver)


def _choose(request: Request, driver: Driver | None) -> Plan:
    gpus = _own_gpus(request, driver)
    if gpus and max(gpus) < OLDEST_GPU:
        return Plan(
            note=f"The kernels need a V100 (sm_{OLDEST_GPU}) or newer, and the build found only "
            f"{_names(gpus)}; use the CPU, or install ktfast again on a machine with a newer GPU."
        )
    faults: list[Unusable] = []
    for path in nvcc.find_compilers():
        try:
            compiler = nvcc.examine(path)
            architectures = _architectures(compiler, request, driver)
            compiler.try_compiling(architectures[0])
        except Unusable as fault:
            faults.append(fault)
        else:
            return Plan(compiler, architectures)
    return Plan(note=_explain(faults, request, driver))


def _architectures(compiler: Nvcc, request: Request, driver: Driver | None) -> tuple[int, ...]:
    supported = [each for each in compiler.architectures if each >= OLDEST_GPU]
    if driver and not request.is_explicit and compiler.version[0] > driver.version[0]:
        raise Unusable(f"{compiler} is newer than the driver")
    if request.listed:
        wanted = [each for each in request.listed if each not in supported]
        chosen = [] if wanted else list(request.listed)
    elif driver and (wanted := list(_own_gpus(request, driver))):
        # A driver runs machine code from any nvcc of its major version, but no newer PTX.
        reads_ptx = compiler.version <= driver.version
        chosen = []
        for gpu in wanted:
            nearest = max((each for each in supported if each <= gpu), default=None)
            if nearest and (nearest // 10 == gpu // 10 or reads_ptx):
                chosen.append(nearest)
    else:
        wanted = [T4] if request.word == "local" else list(WHOLE_RANGE)
        chosen = [each for each in wanted if each in supported]
    if not chosen:
        raise Unusable(f"{compiler} cannot build for {_names(wanted)}")
    return tuple(sorted(set(chosen)))


def _explain(faults: list[Unusable], request: Request, driver: Driver | None) -> str:
    found = " and that ".join(map(str, faults))
    why = f"The build found that {found}" if faults else "The build found no nvcc"
    toolkit = "install a CUDA 12 toolkit and set CUDA_HOME to it"
    if any(isinstance(fault, TrialFailed) for fault in faults):
        remedy = "set CUDAHOSTCXX to a C++ compiler that nvcc supports, or CUDA_HOME to a toolkit"
        remedy += " that supports this system"
    elif _too_old_for_wheels(request, driver):
        why += ", and PyPI's nvcc cannot build for a V100"
        is_stale = driver and driver.version[0] < nvcc.OLDEST_VERSION
        remedy = f"update the driver to 525 or later, {toolkit}" if is_stale else toolkit
    elif not driver:
        why += ", and there was no NVIDIA driver"
        remedy = "install driver 580 or later, or set CUDA_HOME to a CUDA 12 or 13 toolkit"
    elif not _wheels_serve(request, driver):
        major, minor = driver.version
        why += f", and the driver supports only CUDA {major}.{minor}, too old for PyPI's nvcc"
        remedy = "update the driver to 580 or later"
        remedy += f", or {toolkit}" if major >= nvcc.OLDEST_VERSION else ""
    else:
        remedy = f"run `pip install '{nvcc.WHEELS}'` if you build with --no-build-isolation, or"
        remedy += " set CUDA_HOME to a toolkit that supports your GPU"
    return f"{why}; {remedy}, {AGAIN}."


def _names(architectures: Iterable[int]) -> str:
    return ", ".join(f"sm_{each}" for each in architectures)
