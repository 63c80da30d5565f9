"""Splits by time: a model is trained before a cut, and scored after it.

The latest answers before the cut pick the epoch, so nothing after it has any say in the model.
Cuts follow from the times alone.
"""

import math
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.data.history import Scored
from ktfast.data.log import Log, kept
from ktfast.data.options import ReadOptions
from ktfast.data.readers.live import LiveReader
from ktfast.data.readers.reading import Reading
from ktfast.data.splits import FOLDS, Sides, check_run
from ktfast.errors import KtfastError

type Cut = str | float | date | None
FIT_CUT, FIRST_CUT = "80%", "50%"  # by default, of `fit` and of rolling origins


def shown(log: Log, seconds: float) -> str | float | None:
    """A time for people to read: a date in UTC, or seconds if the clock counts from some start."""
    if math.isinf(seconds):
        return None
    if not log.has_dates:
        return float(seconds)
    return str(pd.Timestamp(round(seconds * 1e6), unit="us"))


class Timeline:
    """When each of a log's answers came. A bundle counts as coming with its last answer."""

    def __init__(self, log: Log) -> None:
        if "time" not in log.measures:
            raise KtfastError(
                "a split by time needs a clock, and this log has none that moves; name the column "
                "with --time, or split by student"
            )
        self.log = log
        self.times = log.measures["time"]
        if log.together is not None:
            lasts = np.flatnonzero(np.append(~log.together[1:], True))
            self.times = self.times[lasts][np.cumsum(~log.together) - 1]
        self._distinct, counts = np.unique(self.times, return_counts=True)
        self._before = np.append(0, counts.cumsum())  # answers, before each of those and in all

    def count_before(self, time: float) -> int:
        return int(self._before[self._distinct.searchsorted(time)])

    def nearest(self, count: float, low: float = -math.inf, high: float = math.inf) -> float:
        """The time with nearest that many answers before it, which leaves some on either side of
        it between `low` and `high`."""
        first, stop = self._distinct.searchsorted([low, high])
        if stop - first < 2:
            raise KtfastError(
                f"the log's answers have too few distinct times ({len(self._distinct):,}) for "
                "training, validation and testing around this cut; move it with --cut, or split by "
                "student"
            )
        best = np.abs(self._before[first + 1 : stop] - count).argmin()
        return float(self._distinct[first + 1 + best])

    def cut(self, cut: Cut) -> float:
        """In seconds. "100%" is infinite."""
        if isinstance(cut, str) and cut.endswith("%"):
            share = pd.to_numeric(cut[:-1], errors="coerce") / 100
            if not 0 < share <= 1:
                raise KtfastError(f"a cut's share must be above 0% and up to 100%; got {cut!r}")
            return math.inf if share == 1 else self.nearest(share * len(self.log))
        first, last = (shown(self.log, each) for each in self._distinct[[0, -1]])
        advice = (
            f"the log runs from {first} to {last}{' s' * (not self.log.has_dates)}; give a time "
            "as its own are written, or a share of its answers such as '80%'"
        )
        try:
            time = LiveReader(Reading(ReadOptions(), self.log.reading)).measure("time", cut)
        except KtfastError as error:
            fault = str(error).removeprefix("this answer: ")
            raise KtfastError(f"cannot read the cut: {fault}. As it is, {advice}") from error
        if not self._distinct[0] < time <= self._distinct[-1]:
            raise KtfastError(f"the cut {cut!r} does not have answers on both sides: {advice}")
        return time

    def between(self, start: float, end: float) -> NDArray[np.bool_]:
        return (self.times >= start) & (self.times < end)

    def scored(self, start: float, end: float) -> Scored:
        """The answers of that period, each after its student's earlier ones."""
        log, inside = self.log, self.between(start, end)
        active = np.logical_or.reduceat(inside, log.offsets[:-1]).repeat(log.lengths)
        needed = active & (self.times < end)
        return Scored(kept(log, needed), inside[needed])

    def sides(self, cut: float, end: float, validation_share: float) -> Sides:
        """Tests from `cut` until `end`."""
        start = self.nearest((1 - validation_share) * self.count_before(cut), high=cut)
        times = {"validation_from": start, "cut": cut, "test_until": end}
        return Sides(
            kept(self.log, self.times < start),
            self.scored(start, cut),
            self.scored(cut, end) if cut < end else None,
            {"by": "time"} | {name: shown(self.log, each) for name, each in times.items()},
        )


class TimeFolds:
    """Rolling origins: run k tests on the k-th of five periods, and learns from all before it."""

    by = "time"

    def __init__(self, log: Log, cut: Cut) -> None:
        self.timeline = timeline = Timeline(log)
        self.cuts = [timeline.cut(FIRST_CUT if cut is None else cut)]
        distinct = np.unique(timeline.times[timeline.times >= self.cuts[0]])
        if len(distinct) < FOLDS:
            raise KtfastError(
                f"the answers after the cut have {len(distinct)} distinct time(s), too few for "
                f"{FOLDS} test periods; give an earlier --cut, or split by student"
            )
        for left in range(FOLDS, 1, -1):  # periods, which share the remaining answers
            used = timeline.count_before(self.cuts[-1])
            room = distinct[2 - left] if left > 2 else math.inf
            self.cuts.append(timeline.nearest(used + (len(log) - used) / left, self.cuts[-1], room))
        self.cuts.append(math.inf)

    def identity(self) -> Any:
        return {"cuts": self.cuts[:-1]}

    def sides(self, run: int, validation_share: float) -> Sides:
        check_run(run)
        return self.timeline.sides(self.cuts[run - 1], self.cuts[run], validation_share)

    def tested(self, run: int) -> NDArray:
        return np.flatnonzero(self.timeline.between(self.cuts[run - 1], self.cuts[run]))
