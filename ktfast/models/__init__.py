"""The registry. A model is imported when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from ktfast.errors import KtfastError

if TYPE_CHECKING:
    from ktfast.models.base import Model

MODELS = {
    "deep-irt-plus": "plus.model.DeepIrtPlus",
    "deep-irt-hn": "independent.DeepIrtHn",
    "deep-irt-di": "independent.DeepIrtDi",
    "deep-irt": "dkvmn.DeepIrt",
    "dkvmn": "dkvmn.Dkvmn",
    "akt": "akt.Akt",
    "dkt": "dkt.Dkt",
    "dkt-forget": "dkt.DktForget",
    "dkt-rich": "dkt_rich.DktRich",
    "bkt": "bkt.Bkt",
    "pfa": "pfa.Pfa",
    "irt": "irt.Irt",
    "tirt": "irt.Tirt",
}
DEFAULT_MODEL = "deep-irt-plus"


def model_class(name: str) -> "type[Model]":
    if name not in MODELS:
        raise KtfastError(f"there is no model {name!r}; there are {', '.join(MODELS)}")
    module, attribute = MODELS[name].rsplit(".", 1)
    return getattr(import_module(f"ktfast.models.{module}"), attribute)
