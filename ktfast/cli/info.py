"""`ktfast info`: the build, the devices, the models' defaults, and a check of the kernels."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

import ktfast
from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.models import DEFAULT_MODEL, MODELS, model_class
from ktfast.models.settings import training_defaults
from ktfast.ops import verify
from ktfast.ops.kernels import backends, first_use
from ktfast.training.settings import model_options

# Between them they take every variant of every kernel.
_HYPER = [
    verify.Case((9, 0, 1), 20, 50, rounds=2, shared=True),
    verify.Case((6, 3), 50, 100, rounds=3, lags=1, packed=True),
]
CASES: dict[str, Sequence[Any]] = {
    "memory_scan": [
        verify.Case((37, 0, 1, 70), 50, 100, packed=True),
        verify.Case((5, 40), 7, 19, shared=True),
    ],
    "hyper_scan": [*_HYPER, verify.Case((3,), 101, 131, rounds=1, lags=2)],
    "tensor cores": [
        replace(case, half=True) for case in [*_HYPER, verify.Case((3,), 40, 30, rounds=1, lags=2)]
    ],
    "attention": verify.ATTENTION_CASES,
    "attention, tensor cores": [replace(case, half=True) for case in verify.ATTENTION_CASES],
}


def _pairs(settings: dict[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _gpus() -> range:
    """With a driver that is too old, PyTorch counts GPUs that it cannot open."""
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def show() -> None:
    cuda = backends.cuda_kernels()
    print(
        f"ktfast {ktfast.__version__}, torch {torch.__version__}, Python "
        f"{platform.python_version()}, {platform.machine()}"
    )
    print(f"CPU kernels:  {', '.join(backends.instruction_sets())}")
    print(f"CUDA kernels: {cuda.built_with if cuda else 'none. ' + backends.cpu_kernels.cuda_note}")
    gpus = map(torch.cuda.get_device_name, _gpus())
    print(f"GPUs:         {', '.join(gpus) or 'none that PyTorch can use'}")
    try:
        print(f"runs on:      {devices.describe(devices.choose())}")
    except KtfastError as error:
        print(f"runs on:      {error}")
    print(f"\ntraining defaults: model={DEFAULT_MODEL} {_pairs(training_defaults())}")
    for name in MODELS:
        kind = model_class(name)
        own = model_options(kind) | kind.training_defaults | {"item_decay": kind.item_decay}
        print(f"  {name:<14}{_pairs(own)}")


def check() -> None:
    print("\nlargest error of any output or gradient against float64:")
    targets = [backends.cpu_backend(name) for name in backends.instruction_sets()]
    targets += [backends.backend_for(devices.choose(f"cuda:{index}")) for index in _gpus()]
    failed = False
    for backend in targets:
        for path, cases in CASES.items():
            if cases[0].half and backend.is_cpu:
                continue
            with backends.using(backend):
                worst = max(max(verify.errors(case, backend.device).values()) for case in cases)
            # Tensor cores that failed their first check have left these cases to float32.
            passed = worst <= cases[0].tolerance and not (
                cases[0].half and first_use.without_tensor_cores
            )
            failed |= not passed
            print(
                f"  {path:<24} {backend.device} {backend.name:<22} {worst:.1e} "
                f"(limit {cases[0].tolerance:g}) {'ok' if passed else 'FAILED'}"
            )
    if backends.cuda_kernels() and not _gpus():
        print("  the CUDA kernels were not checked: PyTorch can use no GPU")
    if failed:
        raise KtfastError("a kernel disagrees with the reference; please report this output")
