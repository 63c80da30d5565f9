"""Fills in and checks the settings of a run."""

import difflib
import inspect
import math
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

from ktfast.data.options import ReadOptions
from ktfast.errors import KtfastError
from ktfast.models import model_class
from ktfast.models.settings import Settings

PAPER_WINDOW = 200
# Section V-C of Tsutsumi et al. gives these for deep-irt-hn: delta1, delta2, then rounds and lags
# with skills alone, and with items too.
PRESETS = {
    "assist2009": (1.5, 1.5, (3, 1), (6, 1)),
    "assist2015": (1.5, 1.5, (3, 0), (3, 0)),
    "assist2017": (1.5, 1.5, (2, 0), (6, 1)),
    "statics2011": (1.0, 1.7, (2, 0), (2, 0)),
    "junyi": (1.0, 1.0, (2, 1), (2, 1)),
    "eedi": (1.0, 1.0, (2, 0), (2, 0)),
}


def model_options(model: str) -> dict[str, Any]:
    """The keywords of a model's constructor, with their defaults."""
    parameters = inspect.signature(model_class(model)).parameters.values()
    return {each.name: each.default for each in parameters if each.name != "sizes"}


def resolve(model: str, protocol: str, has_items: bool, given: dict[str, Any]) -> Settings:
    """Fills in defaults and checks `given`, which mixes settings, model options and `preset`."""
    given = dict(given)
    preset = given.pop("preset", None)
    if preset is not None:
        if preset not in PRESETS or model != "deep-irt-hn":
            raise KtfastError(
                f"presets are for deep-irt-hn, and there are {', '.join(PRESETS)}; got {preset!r} "
                f"for {model}"
            )
        delta1, delta2, *by_inputs = PRESETS[preset]
        rounds, lags = by_inputs[has_items and bool(given.get("items", True))]
        given = {"delta1": delta1, "delta2": delta2, "rounds": rounds, "lags": lags} | given
    common: dict[str, Any] = {each.name: each.default for each in fields(Settings) if each.metadata}
    common |= model_class(model).training_defaults | (
        {"window": PAPER_WINDOW} if protocol == "paper" else {}
    )
    options = model_options(model)
    for name, value in given.items():
        if name in ReadOptions.__dataclass_fields__:
            raise KtfastError(
                f"{name} is about reading; pass ktfast.read_log(data, {name}=...) as the data"
            )
        if name not in common | options:
            close = difflib.get_close_matches(name, common | options, 1, 0)[0]
            raise KtfastError(
                f"{model} has no setting {name!r}; did you mean {close!r}? Its options are: "
                f"{', '.join(options)}"
            )
        group = options if name in options else common
        group[name] = _checked(name, value, group[name])
    return Settings(model, **common, options=options)


_MAY_BE_ZERO = {"epochs", "seed", "window", "rounds", "lags"}


def _checked(name: str, value: Any, default: Any) -> Any:
    """`value` as the type of `default`, within the range that its kind of setting has."""
    if isinstance(default, bool):
        valid, expected = isinstance(value, bool), "true or false"
    elif isinstance(default, str):
        choices = next(each.metadata["choices"] for each in fields(Settings) if each.name == name)
        valid, expected = value in choices, " or ".join(choices)
    elif isinstance(default, int):
        least = int(name not in _MAY_BE_ZERO)
        valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
        expected = f"a whole number, {least} or more"
    else:
        limit = 1 if name.endswith(("share", "dropout")) else math.inf
        valid = isinstance(value, Real) and 0 <= float(value) < limit
        expected = "a number, 0 or more" + (" and under 1" if limit == 1 else "")
    if not valid:
        raise KtfastError(f"{name} must be {expected}; got {value!r}")
    return type(default)(value)
