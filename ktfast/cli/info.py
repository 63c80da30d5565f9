"""`ktfast info`: the build, the devices, the models' defaults, and a check of the kernels."""

import platform
from dataclasses import asdict

import torch

import ktfast
from ktfast.errors import KtfastError
from ktfast.models import DEFAULT_MODEL, MODELS, model_class
from ktfast.ops import backends, verify
from ktfast.settings import Settings, model_options
from ktfast.training import devices

# Between them they take every variant of every kernel.
CASES = {
    "memory_scan": [
        verify.Case((37, 0, 1, 70), 50, 100, packed=True),
        verify.Case((5, 40), 7, 19, shared=True),
    ],
    "hyper_scan": [
        verify.Case((9, 0, 1), 20, 50, rounds=2, shared=True),
        verify.Case((6, 3), 50, 100, rounds=3, lags=1, packed=True),
        verify.Case((3,), 101, 131, rounds=1, lags=2),
    ],
}


def _pairs(settings: dict[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def show() -> None:
    cuda = backends.cuda_kernels()
    print(
        f"ktfast {ktfast.__version__}, torch {torch.__version__}, Python "
        f"{platform.python_version()}, {platform.machine()}"
    )
    print(f"CPU kernels:  {', '.join(backends.instruction_sets())}")
    print(f"CUDA kernels: {cuda.built_with if cuda else 'not built'}")
    gpus = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
    print(f"GPUs:         {', '.join(gpus) or 'none that PyTorch sees'}")
    try:
        print(f"runs on:      {devices.describe(devices.choose())}")
    except KtfastError as error:
        print(f"runs on:      {error}")
    common = {
        name: value
        for name, value in asdict(Settings()).items()
        if name not in ("model", "options")
    }
    print(f"\ntraining defaults: model={DEFAULT_MODEL} {_pairs(common)}")
    for name in MODELS:
        print(f"  {name:<14}{_pairs(model_options(name) | model_class(name).training_defaults)}")


def check() -> None:
    print(
        f"\nlargest error of any output or gradient against float64 (limit {verify.TOLERANCE:g}):"
    )
    targets = [backends.cpu_backend(name) for name in backends.instruction_sets()]
    targets += [
        backends.backend_for(devices.choose(f"cuda:{index}"))
        for index in range(torch.cuda.device_count())
    ]
    failed = False
    for backend in targets:
        for op, cases in CASES.items():
            with backends.using(backend):
                worst = max(max(verify.errors(case, backend.device).values()) for case in cases)
            failed |= worst > verify.TOLERANCE
            print(
                f"  {op:<12} {backend.device} {backend.name:<22} {worst:.1e} "
                f"{'ok' if worst <= verify.TOLERANCE else 'FAILED'}"
            )
    if backends.cuda_kernels() and not torch.cuda.is_available():
        print("  the CUDA kernels were not checked: there is no GPU")
    if failed:
        raise KtfastError("a kernel disagrees with the reference; please report this output")
