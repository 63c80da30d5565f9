"""Knowledge tracing on fused CPU and CUDA kernels. Names load on first use, to start quickly."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ktfast.version import VERSION

if TYPE_CHECKING:
    from ktfast import nn, ops, plots, pykt
    from ktfast.data.log import Log
    from ktfast.data.read import read_log
    from ktfast.data.simulate import simulate
    from ktfast.errors import KtfastError, KtfastWarning
    from ktfast.inference.students import Student
    from ktfast.inference.tracer import Tracer, load
    from ktfast.models.base import Model, Sizes
    from ktfast.models.batch import Batch
    from ktfast.models.settings import Bounds, Settings
    from ktfast.training.callbacks import Epoch
    from ktfast.training.comparing import compare
    from ktfast.training.comparison import Comparison
    from ktfast.training.contract import check_model
    from ktfast.training.crossval import cross_validate
    from ktfast.training.dataset import Dataset
    from ktfast.training.fitting import TrainingStopped, fit
    from ktfast.training.tuning import tune

__version__ = VERSION
# Python may have been started in the source folder, which hides the kernels that pip installed.
if not find_spec("ktfast._cpu"):
    import pkgutil

    __path__ = pkgutil.extend_path(__path__, __name__)
__all__ = [
    "Batch",
    "Bounds",
    "Comparison",
    "Dataset",
    "Epoch",
    "KtfastError",
    "KtfastWarning",
    "Log",
    "Model",
    "Settings",
    "Sizes",
    "Student",
    "Tracer",
    "TrainingStopped",
    "check_model",
    "compare",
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
    "Batch": "models.batch",
    "Bounds": "models.settings",
    "Comparison": "training.comparison",
    "Dataset": "training.dataset",
    "Epoch": "training.callbacks",
    "KtfastError": "errors",
    "KtfastWarning": "errors",
    "Log": "data.log",
    "Model": "models.base",
    "Settings": "models.settings",
    "Sizes": "models.base",
    "Student": "inference.students",
    "Tracer": "inference.tracer",
    "TrainingStopped": "training.fitting",
    "check_model": "training.contract",
    "compare": "training.comparing",
    "cross_validate": "training.crossval",
    "fit": "training.fitting",
    "load": "inference.tracer",
    "read_log": "data.read",
    "simulate": "data.simulate",
    "tune": "training.tuning",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"ktfast.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"ktfast.{name}")
    raise AttributeError(f"module 'ktfast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
