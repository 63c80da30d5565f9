"""Fills in and checks the settings of a run."""

import difflib
import inspect
from dataclasses import fields, replace
from typing import Any, NamedTuple, get_type_hints

from ktfast.data.options import ReadOptions
from ktfast.data.vocabulary import Encoded
from ktfast.errors import KtfastError
from ktfast.models import ModelSpec, model_class, name_of
from ktfast.models.settings import Settings, training_defaults
from ktfast.training.validation import validated

PAPER_WINDOW = 200
ANSWERS_PER_ITEM = 9  # a log with fewer gets a stronger penalty on items


class Option(NamedTuple):
    default: Any
    annotation: Any


def options_of(model: ModelSpec) -> dict[str, Option]:
    """The keywords of a model's constructor, and of any that it passes `**options` on to."""
    found: dict[str, Option] = {}
    for each in model_class(model).__mro__:
        if (constructor := vars(each).get("__init__")) is None:
            continue
        if each.__module__.startswith("torch."):
            break
        _, _, *parameters = inspect.signature(constructor).parameters.values()  # self and sizes
        hints = get_type_hints(constructor, include_extras=True)
        for name, default, kind in ((p.name, p.default, p.kind) for p in parameters):
            if kind not in (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL):
                by_default = Any if default is None else type(default)
                found.setdefault(name, Option(default, hints.get(name, by_default)))
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def model_options(model: ModelSpec) -> dict[str, Any]:
    """Each option's default."""
    return {name: option.default for name, option in options_of(model).items()}


def resolve(model: ModelSpec, protocol: str, has_items: bool, given: dict[str, Any]) -> Settings:
    """Fills in defaults and checks `given`, which mixes settings, model options and `preset`."""
    kind, given = model_class(model), dict(given)
    title, options, common = name_of(kind), options_of(kind), training_defaults()
    if clashes := options.keys() & {*common, "preset"}:
        raise KtfastError(f"{title}'s option {clashes.pop()!r} has a setting's name; rename it")
    if (preset := given.pop("preset", None)) is not None:
        presets = kind.presets(has_items and bool(given.get("items", True)))
        if preset not in presets:
            raise KtfastError(
                f"{title} has no preset {preset!r}; its presets are: {', '.join(presets) or 'none'}"
            )
        given = presets[preset] | given

    values = model_options(kind) | common | kind.training_defaults
    values |= ({"window": PAPER_WINDOW} if protocol == "paper" else {}) | given
    types = {each.name: each.type for each in fields(Settings) if each.name in common}
    types |= {name: option.annotation for name, option in options.items()}
    for name, value in values.items():
        if name not in types:
            raise _unknown(name, title, [*types], [*options])
        if value is inspect.Parameter.empty:
            raise KtfastError(f"{title} needs a value for its option {name!r}")
        # A default is the author's to choose, even a None where the annotation has no such place.
        if name in given or name in common:
            values[name] = validated(name, value, types[name])
        else:
            values[name] = validated(name, value, Any)
    own = {name: values.pop(name) for name in options}
    return Settings(title, **values, options=own, kind=kind)


def _unknown(name: str, title: str, known: list[str], options: list[str]) -> KtfastError:
    if name in ReadOptions.__dataclass_fields__:
        return KtfastError(
            f"{name} is about reading; pass ktfast.read_log(data, {name}=...) as the data"
        )
    close = difflib.get_close_matches(name, known, 1, 0)[0]
    return KtfastError(
        f"{title} has no setting {name!r}; did you mean {close!r}? Its options are: "
        f"{', '.join(options) or 'none'}"
    )


def for_data(settings: Settings, training: Encoded) -> Settings:
    """With `item_decay` settled. Items with an answer or two each would else be memorised."""
    if settings.item_decay is not None:
        return settings
    sparsity = ANSWERS_PER_ITEM * int(training.item.max()) / len(training.item)
    return replace(settings, item_decay=settings.kind.item_decay * max(sparsity, 1) ** 3)
