"""What it takes for a saved model to go on training."""

from typing import Any

import torch

from ktfast.data.log import Log
from ktfast.data.splits import Sides
from ktfast.errors import KtfastError, warn
from ktfast.inference.tracer import Tracer
from ktfast.models import ModelSpec, model_class
from ktfast.models.base import Model


def settings_from(
    start: Tracer, model: "ModelSpec | None", settings: dict[str, Any]
) -> dict[str, Any]:
    saved = start.settings.to_json()
    options, title = saved.pop("options"), saved.pop("model")
    if model is not None and model_class(model) is not start.settings.kind:
        raise KtfastError(
            f"model cannot change when a saved model goes on training; it is {title!r}"
        )
    fixed = {"items": saved["items"], "address": saved["address"], "preset": None} | options
    for name, value in settings.items():
        if name in fixed and value != fixed[name]:
            raise KtfastError(
                f"{name} cannot change when a saved model goes on training; it is {fixed[name]!r}"
            )
    return saved | options | settings


def grow(start: Model, model: Model) -> None:
    """Copies `start` into `model`. New ids begin as the stand-in that served them until now."""
    weights = start.state_dict()
    for name, new in model.state_dict().items():
        old = weights[name]
        if new.ndim and len(new) > len(old):
            weights[name] = torch.cat([old, old[:1].expand(len(new) - len(old), *old.shape[1:])])
    model.load_state_dict(weights)


def trained_until(training: Log, start: Tracer | None) -> float | None:
    """The latest time of any answer that the weights have learnt from, if that is known."""
    times = training.measures.get("time")
    earlier = -float("inf") if start is None else start.record["data"].get("until")
    return None if times is None or earlier is None else max(float(times.max()), earlier)


def check_period(start: Tracer, sides: Sides) -> None:
    """A split by time cannot hold out what the saved model has learnt already."""
    until = start.record["data"].get("until")
    held_out = sides.validation.of(sides.validation.log.measures["time"])
    if until is None or until >= held_out.min():
        warn(
            "the saved model may have been trained on answers from the validation period or later, "
            "so the scores may flatter it"
        )
