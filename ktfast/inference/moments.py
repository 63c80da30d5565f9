"""A log as it stood at one time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktfast.data.log import Log, kept
from ktfast.errors import KtfastError
from ktfast.inference.trained import Trained


def times_of(log: Log) -> NDArray:
    """NaN where unknown."""
    times = log.measures_for_a_model().get("time")
    return np.full(len(log), np.nan) if times is None else times


def _moment(tracer: Trained, times: NDArray, at: Any) -> float:
    """`at` in seconds. By default it is the last of `times`, which are NaN without a clock."""
    if at is None:
        return float(np.fmax.reduce(times))
    if np.isnan(times).all():
        raise KtfastError("`at` needs a log with times; name their column with --time")
    if np.isnan(moment := tracer.live_reader.measure("time", at)):
        raise KtfastError(f"`at` must be a time; got {at!r}")
    return moment


def until(tracer: Trained, log: Log, at: Any) -> tuple[Log, float]:
    """The answers given by `at`; and that time in seconds, which is NaN without a clock."""
    times = times_of(log)
    moment = _moment(tracer, times, at)
    given = ~(times > moment)
    if not given.any():
        raise KtfastError(f"no answer had been given by {at!r}")
    return log if given.all() else kept(log, given), moment


def as_at(moment: float) -> np.datetime64 | None:
    """An `at` for any unit of time. It is a shade later, so that rounding drops no answer."""
    return None if math.isnan(moment) else np.datetime64(math.ceil(moment * 1000) + 1, "ms")
