"""Turns the flags that name models and their settings into what the library takes."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from ktfast.cli.arguments import assignment, given, parsed
from ktfast.errors import KtfastError
from ktfast.models import ModelSpec
from ktfast.models.settings import Settings
from ktfast.training import entrants
from ktfast.training.settings import options_of
from ktfast.training.validation import takes


def settings(arguments: Namespace, *models: ModelSpec) -> dict[str, Any]:
    preset = {"preset": arguments.preset} if arguments.preset else {}
    return given(arguments, Settings) | _values(arguments.set, models) | preset


def compared(arguments: Namespace) -> tuple[entrants.Entrants, dict[str, Any]]:
    """The models of `--models` by label, and the settings that they share."""
    named: list[tuple[str, dict[str, str]]] = []
    for word in arguments.models:
        if "=" not in word:
            named += [(name, {}) for name in word.split(",")]
            continue
        if not named:
            raise KtfastError(f"{word} must follow the name of the model that it is for")
        try:
            named[-1][1].update([assignment(word)])
        except ArgumentTypeError as error:
            raise KtfastError(str(error)) from None
    pairs = []
    for model, own in named:
        label = own.pop("label", None)
        pairs.append((label, (model, _values(own.items(), [model]))))
    return entrants.labelled(pairs), settings(arguments, *(model for model, _ in named))


def _values(assigned: Iterable[tuple[str, str]], models: Sequence[ModelSpec]) -> dict[str, Any]:
    """An option that takes text keeps it as typed."""
    options = [each for model in models for each in options_of(model).items()]
    texts = {name for name, option in options if takes(option.annotation, str)}
    return {name: text if name in texts else parsed(text) for name, text in assigned}
