"""Puts a log after its students' earlier answers, which a model sees and is not scored on."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from ktfast.arrays import ranges, run_starts
from ktfast.data import overlap
from ktfast.data.log import NO_OUTCOME, Log, kept
from ktfast.errors import KtfastError, warn


class Scored(NamedTuple):
    """A log to run a model over, and which of its answers count."""

    log: Log
    rows: NDArray[np.bool_] | None = None  # None for all

    def part(self) -> Log:
        """The answers that count."""
        return self.log if self.rows is None else kept(self.log, self.rows)

    def of(self, values: NDArray) -> NDArray:
        """From a value for each answer, those that count."""
        return values if self.rows is None else values[self.rows]


def after(history: Log | None, log: Log) -> Scored:
    """The log's students, in its order, each with their history first."""
    if history is None:
        return Scored(log)
    if history.provenance.numbered or log.provenance.numbered:
        raise KtfastError(
            "the students have only their places in a file for ids, so the history cannot be "
            "matched to them; use tables with a student column"
        )
    places = history.students.get_indexer(log.students)
    returning = np.flatnonzero(places >= 0)
    if len(returning) == 0:
        warn("no student of the history is in the data, so the history changes nothing")
        return Scored(log)
    history = history.take(places[returning])
    overlap.check(history, log.take(returning))

    earlier = np.zeros_like(log.lengths)
    earlier[returning] = history.lengths
    offsets = np.append(0, np.cumsum(earlier + log.lengths))
    own = np.zeros(offsets[-1], bool)
    own[ranges(offsets[:-1] + earlier, log.lengths)] = True
    before, later = history.measures_for_a_model(), log.measures_for_a_model()
    vectors = [each.item_vectors for each in (log, history) if each.item_vectors is not None]
    whole = replace(
        log,
        offsets=offsets,
        **{
            name: _woven(getattr(history, name), getattr(log, name), own)
            for name in ("correct", "item", "skill", "together", "bundle")
        },
        measures={name: _woven(before.get(name), later.get(name), own) for name in before | later},
        features=history.features | log.features,
        item_vectors=vectors[0].extended(vectors[-1]) if vectors else None,
        still_time=None,
        rows=None,
        order=None,
    )
    if whole.protocol != "paper":
        ties = _ties_are_together(history) or _ties_are_together(log)
        whole = _with_bundles_mended(whole, own, (offsets[:-1] + earlier)[returning] - 1, ties)
    return Scored(whole, own)


def _woven(before: Any, later: Any, own: NDArray[np.bool_]) -> Any:
    """`later` where `own`, and `before` elsewhere. If one is None, its values are missing."""
    if before is None and later is None:
        return None
    count = int(own.sum())
    parts = [
        _missing(later, len(own) - count) if before is None else before,
        _missing(before, count) if later is None else later,
    ]
    if isinstance(parts[0], pd.Categorical) != isinstance(parts[1], pd.Categorical):
        raise KtfastError(
            "a feature holds numbers in only one of the history and the data; read both with "
            "tracer.read"
        )
    join = union_categoricals if isinstance(parts[0], pd.Categorical) else np.concatenate
    return join(parts)[np.where(own, len(own) - count + own.cumsum(), (~own).cumsum()) - 1]


def _missing(like: Any, count: int) -> Any:
    if isinstance(like, pd.Categorical):
        return pd.Categorical.from_codes(np.full(count, -1), like.categories)
    return np.full(count, False if like.dtype == bool else np.nan, like.dtype)


def _ties_are_together(log: Log) -> bool:
    return (log.reading.get("ties") or log.reading.get("assumed", {}).get("ties")) == "together"


def _with_bundles_mended(whole: Log, own: NDArray, lasts: NDArray, ties: bool) -> Log:
    """A bundle that begins at the end of a history, in one of the rows `lasts`, stays one."""
    owner = np.arange(len(whole.students)).repeat(whole.lengths)
    last_of = np.full(len(whole.students), -1)
    last_of[owner[lasts]] = lasts
    answers = np.flatnonzero(own & (whole.correct != NO_OUTCOME))
    # Each student's first row may be a question, which their first answer does not follow.
    rows = np.union1d(lasts + 1, answers[run_starts(owner[answers])])
    rows = rows[last_of[owner[rows]] >= 0]
    previous = last_of[owner[rows]]
    joins = np.zeros(len(rows), bool)
    if ties and (times := whole.measures.get("time")) is not None:
        joins |= times[rows] == times[previous]
    if whole.bundle is not None:
        codes = whole.bundle.codes
        joins |= (codes[rows] == codes[previous]) & (codes[rows] >= 0)
    if not joins.any():
        return whole
    together = np.zeros(len(whole), bool) if whole.together is None else whole.together
    together[rows[joins]] = True
    return replace(whole, together=together)
