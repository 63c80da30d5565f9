"""What a log can record about an answer, besides its ids and its outcome."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Measure(NamedTuple):
    """A value for each answer. MEASURES has those that ktfast knows, and features add others."""

    meaning: str
    before: bool  # it is known before the answer, so the answer's own prediction may use it
    dtype: type = np.float64  # `str` for categories
    words: Mapping[str, float] | None = None  # that stand for numbers
    varied: bool = False  # its values seldom repeat


_ACTIONS = {"attempt": 0.0, "hint": 1.0, "scaffold": 2.0, "scaffolding": 2.0}
MEASURES = {
    "time": Measure("the date or time of the answer", True, np.float64, varied=True),
    "response_time": Measure("the time taken", False, np.float32, varied=True),
    "attempts": Measure("the count of attempts", False, np.float32),
    "hints": Measure("the count of hints", False, np.float32),
    "first_action": Measure(
        "the first action: attempt, hint or scaffold", False, np.float32, _ACTIONS
    ),
}
# Beside a model's measures: each answer's row in the table of items' vectors, or -1.
VECTOR_ROW = "item_vector"
BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def feature(before: bool, categorical: bool = False) -> Measure:
    """The entry of a column that the user declares."""
    meaning = "feature" if before else "after-feature"
    return Measure(meaning, before, str if categorical else np.float64, BOOLEANS, varied=True)


def dtype_of(name: str) -> type:
    """Of a measure as a model gets it, where categories are numbered."""
    return MEASURES[name].dtype if name in MEASURES else np.float64
