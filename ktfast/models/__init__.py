"""The registry. A model is imported when it is asked for.

A model's name is one of MODELS, an entry point in the group "ktfast.models", or `module:Class`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ktfast.errors import KtfastError

if TYPE_CHECKING:
    from ktfast.models.base import Model

type ModelSpec = str | type[Model]
MODELS = {
    "deep-irt-plus": "ktfast.models.plus.model:DeepIrtPlus",
    "deep-irt-hn": "ktfast.models.independent:DeepIrtHn",
    "deep-irt-di": "ktfast.models.independent:DeepIrtDi",
    "deep-irt": "ktfast.models.dkvmn:DeepIrt",
    "dkvmn": "ktfast.models.dkvmn:Dkvmn",
    "akt": "ktfast.models.akt:Akt",
    "dkt": "ktfast.models.dkt:Dkt",
    "dkt-forget": "ktfast.models.dkt:DktForget",
    "dkt-rich": "ktfast.models.dkt_rich:DktRich",
    "bkt": "ktfast.models.bkt:Bkt",
    "pfa": "ktfast.models.pfa:Pfa",
    "irt": "ktfast.models.irt:Irt",
    "tirt": "ktfast.models.irt:Tirt",
    "elo": "ktfast.models.elo:Elo",
    "best-lr": "ktfast.models.best_lr:BestLr",
    "sakt": "ktfast.models.sakt:Sakt",
    "simplekt": "ktfast.models.simplekt:SimpleKt",
}
DEFAULT_MODEL = "deep-irt-plus"


def _installed() -> dict[str, str]:
    """Each registered model's `module:Class`, by name."""
    from importlib.metadata import entry_points  # slow to import

    return {each.name: each.value for each in entry_points(group="ktfast.models")} | MODELS


def _imported(place: str) -> object:
    module, _, path = place.partition(":")
    try:
        found = import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise KtfastError(f"cannot import the model {place!r}: {error}") from error
    return found


def model_class(model: ModelSpec) -> "type[Model]":
    """The class that the user names. This may import any module, so a file must not choose."""
    from ktfast.models.base import Model

    found: object = model
    if isinstance(model, str):
        place = model if ":" in model else MODELS.get(model) or _installed().get(model)
        if place is None:
            raise KtfastError(
                f"there is no model {model!r}; there are {', '.join(sorted(_installed()))}. Name "
                "one of your own as package.module:Class"
            )
        found = _imported(place)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise KtfastError(f"a model must be a name or a subclass of ktfast.Model; got {found!r}")
    return found


def name_of(kind: "type[Model]") -> str:
    place = f"{kind.__module__}:{kind.__qualname__}"
    places = MODELS if place in MODELS.values() else _installed()
    return next((name for name, each in places.items() if each == place), place)


def saved_class(name: str, given: ModelSpec | None) -> "type[Model]":
    """The class of a model saved under `name`: the one given, or else an installed one."""
    places = MODELS if name in MODELS else _installed()
    place = places.get(name) or (name if name in places.values() else None)
    if given is None:
        if place is None:
            raise KtfastError(
                f"this model is a {name!r}, which is not registered, and ktfast never imports code "
                "that a file names; pass its class as model=, or --model package.module:Class"
            )
        return model_class(place)
    kind = model_class(given)
    # The module may differ, as when a script that trained the model is later imported.
    if ":" in (saved := place or name) and saved.replace(":", ".").split(".")[-1] != kind.__name__:
        raise KtfastError(f"this model is a {name!r}, and not a {kind.__name__}")
    return kind
