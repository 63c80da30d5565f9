"""Reads the values of a single answer as the training log's columns were read."""

import math
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ktfast.data.coding import Feature
from ktfast.data.log import SKILL_JOINER
from ktfast.data.readers import features, outcomes, roles, skills, times
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError, warn


def _plain(value: Any) -> Any:
    """A NumPy or PyTorch value as Python's."""
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    if isinstance(value, np.floating):
        return float(str(value))  # a float32 as it prints
    return value.tolist() if hasattr(value, "tolist") else value


def _single(name: str, value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, list | tuple | set):
        raise KtfastError(f"{name} must be a single value; got {value!r}")
    if isinstance(value, float) and math.isinf(value):
        raise KtfastError(f"{name} must be finite; got {value!r}")
    return value


def spelt(name: Any) -> str:
    """An id, or a list of them, as the reader would spell it; "" when it is missing."""
    if isinstance(name, str):
        return skills.plain_id(name)
    name = _plain(name)
    if isinstance(name, list | tuple | set):
        return SKILL_JOINER.join(map(spelt, name))
    if isinstance(name, int):
        return str(name).lower()
    return "" if pd.isna(name) else skills.plain_id(str(name))


class LiveReader:
    """Numbers go straight to the reader's conversions, and text goes as a column of one cell."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.missing = reading, reading.saved.get("missing", ())
        self.pass_mark, self.no_response = reading.get("pass_mark"), outcomes.no_response(reading)
        self.time_unit = reading.get("time_unit") or "unix"
        self.response_time_unit = reading.get("response_time_unit") or "s"
        self._number = lru_cache(maxsize=1 << 10)(self._converted)
        self._skill_set = lru_cache(maxsize=1 << 14)(self._split)

    def item(self, value: Any) -> str:
        name = spelt(value)
        return "" if name in self.missing else name

    def skills(self, value: Any) -> str:
        return self._skill_set(self.item(value))

    def _split(self, cell: str) -> str:
        separator = self.reading.get("skill_separator") or skills.find_separator([cell])
        return skills.skill_set(cell, separator)

    def _column(self, name: str, value: Any) -> Column:
        """What one value shows, such as its date order, is not kept for the next."""
        reading = Reading(self.reading.options, self.reading.saved | {"time_unit": self.time_unit})
        return Column(name, pa.chunked_array([[str(value)]]), lambda _: "this answer", reading)

    def outcome(self, value: Any) -> int:
        value = value if isinstance(value, int) else _plain(value)
        if isinstance(value, bool):
            return int(value)
        if isinstance(value, int | float):
            score = float(value)
        else:
            score = outcomes.scores(self._column("correct", value))[0]
        if math.isnan(score) or score == self.no_response:
            raise KtfastError(f"correct={value!r} is no outcome")
        is_partial = 0 < score < 1 and "partial_credit" in self.reading.saved
        if self.pass_mark is None and not (score in (0, 1, math.inf, -math.inf) or is_partial):
            raise KtfastError(
                f"correct must be 0, 1, False or True, with no pass mark; got {value!r}"
            )
        right = outcomes.passes(score, self.pass_mark)
        if score in (0, 1) and right != score:
            warn(
                f"correct={value!r} is read as a score against the pass mark of "
                f"{self.pass_mark:g}; give an outcome as True or False"
            )
        return int(right)

    def feature(self, feature: Feature, value: Any) -> float:
        """As `Feature.numbered` gives it."""
        value = _single(feature.name, value)
        if feature.levels is not None:
            return feature.number_of(spelt(value))
        if pd.isna(value):
            return math.nan
        if isinstance(value, timedelta):
            return value.total_seconds()
        if isinstance(value, int | float):
            return float(value)
        return float(features.numbers(self._column(feature.name, value))[0])

    def measure(self, name: str, value: Any) -> float:
        """Times in seconds, and NaN where unknown."""
        if type(value) is datetime and name == "time":
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
        value = _single(name, value)
        if isinstance(value, int | float):
            return self._number(name, value)
        if pd.isna(value):
            return math.nan
        if isinstance(value, timedelta):
            return float(times.measure(np.array([value.total_seconds()]))[0])
        if name != "time":
            return self._number(name, roles.numbers(name, self._column(name, value))[0])
        if isinstance(value, date):
            return float(pd.Timestamp(value).timestamp())
        return float(times.seconds(self._column(name, value))[0][0])

    def _converted(self, name: str, value: float) -> float:
        return self._numbers(name, np.array([value], float)).item()

    def _numbers(self, name: str, values: NDArray[np.float64]) -> NDArray:
        if name == "time":
            return times.from_numbers(values, self.time_unit)
        return times.measure(values, self.response_time_unit if name == "response_time" else "s")

    def measures(self, name: str, values: list[Any] | NDArray) -> NDArray:
        """`measure` for each, and at once for a column of numbers or of dates."""
        column = pd.Series(values)
        if (
            column.dtype.kind in "iuf"
            and not np.isinf(numbers := column.to_numpy(float, copy=True)).any()
        ):
            return self._numbers(name, numbers)
        if column.dtype.kind == "M" and name == "time":
            return times.of_dates(column)
        return np.array([self.measure(name, each) for each in values], float)
