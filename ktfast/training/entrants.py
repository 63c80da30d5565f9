"""The models of a comparison: each one's label and settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from ktfast.data.log import Log
from ktfast.errors import KtfastError
from ktfast.models import ModelSpec, model_class, name_of
from ktfast.models.settings import Settings, training_defaults
from ktfast.training.settings import options_of, resolve

type Entrant = ModelSpec | tuple[ModelSpec, Mapping[str, Any]]
type Entrants = Sequence[Entrant] | Mapping[str, Entrant]


def applicable(model: ModelSpec, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Of settings meant for several models, those that this one has."""
    known = {*training_defaults(), *options_of(model)}
    if shared.get("preset") in model_class(model).presets(True):
        known.add("preset")
    return {name: value for name, value in shared.items() if name in known}


def default_label(model: ModelSpec, own: Mapping[str, Any]) -> str:
    kind = model_class(model)
    name = name_of(kind)
    title = kind.__name__ if ":" in name else name
    varied = ", ".join(f"{setting}={value}" for setting, value in own.items())
    return f"{title} ({varied})" if varied else title


def labelled(entrants: Sequence[tuple[str | None, Entrant]]) -> dict[str, Entrant]:
    """By label, where None asks for the usual one."""
    found: dict[str, Entrant] = {}
    for given, entrant in entrants:
        label = default_label(*_parts(entrant)) if given is None else given
        if not (isinstance(label, str) and label.strip() and label.isprintable()):
            raise KtfastError(f"a model's label must be one line of text; got {label!r}")
        if label in found:
            raise KtfastError(f"two models are called {label!r}; give each a label of its own")
        found[label] = entrant
    return found


def settled(models: Entrants, shared: Mapping[str, Any], log: Log) -> dict[str, Settings]:
    """Each model's settings, by its label."""
    if isinstance(models, str) or not isinstance(models, (Sequence, Mapping)) or not models:
        raise KtfastError(f"models must be a list, such as ['pfa', 'dkvmn']; got {models!r}")
    pairs = [*models.items()] if isinstance(models, Mapping) else [(None, each) for each in models]
    found = {}
    unused = {name for name, value in shared.items() if (name, value) != ("preset", None)}
    for label, entrant in labelled(pairs).items():
        model, own = _parts(entrant)
        common = applicable(model, shared)
        unused -= common.keys()
        try:
            found[label] = resolve(model, log.protocol, log.item is not None, common | dict(own))
        except KtfastError as error:
            raise KtfastError(f"{label}: {error}") from error
    for name in sorted(unused):
        try:  # for its advice
            resolve(model, log.protocol, log.item is not None, {**own, name: shared[name]})
        except KtfastError as error:
            raise KtfastError(f"none of the models takes {name}: {error}") from error
    return found


def reference_label(reference: ModelSpec | None, settings: Mapping[str, Settings]) -> str:
    """`reference` is a label, or a model that takes part once. By default it is the first."""
    if reference is None:
        return next(iter(settings))
    if isinstance(reference, str) and reference in settings:
        return reference
    matches = [label for label, each in settings.items() if reference in (each.kind, each.model)]
    if len(matches) != 1:
        raise KtfastError(
            f"reference must be one of {', '.join(map(repr, settings))}; got {reference!r}"
        )
    return matches[0]


def _parts(entrant: Entrant) -> tuple[ModelSpec, Mapping[str, Any]]:
    if not isinstance(entrant, (tuple, list)):
        return entrant, {}
    if len(entrant) != 2 or not isinstance(entrant[1], Mapping):
        raise KtfastError(
            f"a model with its own settings is a pair, such as ('dkvmn', {{'slots': 50}}); got "
            f"{entrant!r}"
        )
    return entrant
