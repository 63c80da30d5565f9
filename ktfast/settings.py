"""Training settings. The command line makes a flag of each field."""

import difflib
import inspect
import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from ktfast.data.options import ReadOptions, option
from ktfast.errors import KtfastError
from ktfast.models import DEFAULT_MODEL, model_class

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


@dataclass(frozen=True)
class Settings:
    """A model's `training_defaults` take precedence over the defaults here."""

    model: str = DEFAULT_MODEL
    epochs: int = option("the most passes over the training students", 50)
    patience: int = option("stop after this many epochs without a better validation AUC", 3)
    seed: int = option("fixes the split, the weights and the batches", 0)
    batch_size: int = option("students in a step; a small log takes fewer", 32)
    learning_rate: float = option("Adam's step size", 0.005)
    weight_decay: float = option("the L2 penalty", 1e-6)
    item_decay: float = option("the L2 penalty on items' own parameters", 1e-4)
    clip: float = option("the largest gradient norm", 1.0)
    average: float = option("the span of the weights' moving average, in epochs; 0 for none", 1.0)
    chunk: int = option("answers of one student in a step; the state carries over", 200)
    window: int = option("restart each history after this many answers; 0 never does", 0)
    validation_share: float = option("the share of students that train holds out", 0.2)
    items: bool = option("give items their own parameters", True)
    address: str = option("what addresses the memory", "skill", choices=("skill", "item"))
    precision: str = option(
        "mixed trains the hypernetwork on a GPU's tensor cores",
        "mixed",
        choices=("mixed", "float32"),
    )
    options: dict[str, Any] = field(default_factory=dict)  # for the model's constructor


def protocol_notice(protocol: str, settings: Settings) -> str | None:
    if protocol != "paper":
        return None
    restarts = f", and histories restart every {settings.window} rows" if settings.window else ""
    return (
        f"paper protocol: every row is scored, so a multi-skill answer leaks its label{restarts}. "
        "Use it only to compare with published tables."
    )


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
