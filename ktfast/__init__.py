"""Knowledge tracing on fused CPU and CUDA kernels. Names load on first use, to start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ktfast import nn, ops, plots, pykt
    from ktfast.crossval import cross_validate
    from ktfast.data.log import Log
    from ktfast.data.read import read_log
    from ktfast.data.simulate import simulate
    from ktfast.errors import KtfastError, KtfastWarning
    from ktfast.fitting import fit
    from ktfast.online import Student
    from ktfast.tracer import Tracer, load
    from ktfast.tuning import tune

__version__ = "0.1.0"
__all__ = [
    "KtfastError",
    "KtfastWarning",
    "Log",
    "Student",
    "Tracer",
    "cross_validate",
    "fit",
    "load",
    "nn",
    "ops",
    "plots",
    "pykt",
    "read_log",
    "simulate",
    "tune",
]
_HOMES = {
    "KtfastError": "errors",
    "KtfastWarning": "errors",
    "Log": "data.log",
    "Student": "online",
    "Tracer": "tracer",
    "cross_validate": "crossval",
    "fit": "fitting",
    "load": "tracer",
    "read_log": "data.read",
    "simulate": "data.simulate",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"ktfast.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"ktfast.{name}")
    raise AttributeError(f"module 'ktfast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
