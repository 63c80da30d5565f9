"""A log as it stood at one time, for asking about mastery at that time in several calls."""

import math
from typing import Any

import numpy as np

from ktfast.data.log import Log, kept
from ktfast.errors import KtfastError
from ktfast.inference import mastery
from ktfast.inference.trained import Trained


def until(tracer: Trained, log: Log, at: Any) -> tuple[Log, float]:
    """The answers given by `at`; and that time in seconds, which is NaN without a clock."""
    moment = mastery._moment(tracer, mastery.times_of(log), at)
    given = ~(mastery._latest_times(log) > moment)
    if not given.any():
        raise KtfastError(f"no answer had been given by {at!r}")
    return log if given.all() else kept(log, given), moment


def as_at(moment: float) -> np.datetime64 | None:
    """An `at` for any unit of time. It is a shade later, so that rounding drops no answer."""
    return None if math.isnan(moment) else np.datetime64(math.ceil(moment * 1000) + 1, "ms")
