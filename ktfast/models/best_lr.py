"""Best-LR (Gervet et al., 2020), with the time windows of DAS3H (Choffin et al., 2019).

The logit is the item's easiness, plus weighted log counts of earlier failures and successes: in
all, on the skill, and, where there is a clock, on the skill within each window.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ktfast.arrays import ranges
from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.pfa import performance_factors
from ktfast.models.practice import Practice
from ktfast.models.regression import Regression, Term, skill_terms
from ktfast.models.settings import Amount
from ktfast.models.state import State

SPANS = 3_600_000 * np.array([1, 24, 7 * 24, 30 * 24])  # of the windows, in milliseconds
RECENT = 1024  # the windows reach back over at most this many pairs of an answer and a skill


def _in_all(batch: Batch, totals: NDArray) -> tuple[NDArray, NDArray]:
    """Failures and successes: `[L, 2]` before each answer, and `[B, 2]` after the last ones."""
    outcomes = np.eye(2)[batch.correct]
    running = outcomes.cumsum(0) - outcomes
    before = totals[batch.owner] + running - running[np.arange(len(batch)) - batch.step]
    return before, (before + outcomes)[batch.lengths.cumsum() - 1]


def _in_windows(
    practice: Practice, recent: NDArray, gaps: NDArray, seen: NDArray
) -> tuple[NDArray, NDArray]:
    """`[E, 2 * windows]`: each pair's failures and successes in each window; and the new `recent`.

    `recent [B, RECENT, 2]` has each student's latest pairs: 2 * skill + outcome, or -1 for none,
    and the time since the pair before. They and the batch's pairs are laid along one line.
    """
    batch, row = practice.batch, practice.row
    owner = practice.owner
    place = practice.by_row.argsort() + RECENT * (owner + 1)  # of each pair on the line
    first = practice.row_starts + RECENT * (batch.owner + 1)  # of each answer's first pair
    sizes = RECENT + np.bincount(owner)
    ends = sizes.cumsum()
    held = np.full(len(sizes), RECENT)
    line = np.zeros((ends[-1], 2), np.int64)
    line[ranges(ends - sizes, held)] = recent.reshape(-1, 2)
    line[place, 0] = 2 * practice.skill + batch.correct[row]
    line[first, 1] = np.nan_to_num(1000 * gaps).round()

    kind, clock = line[:, 0], line[:, 1].cumsum()
    stop = first[seen[row], None]
    start = clock.searchsorted(clock[place, None] - SPANS, "right").clip(stop - RECENT, stop)
    used = np.flatnonzero(kind >= 0)
    by_kind = np.sort(kind[used] * len(line) + used)
    wanted = (2 * practice.skill[:, None, None] + [[0], [1]]) * len(line)
    counts = by_kind.searchsorted(wanted + stop[:, None])
    counts = counts - by_kind.searchsorted(wanted + start[:, None])
    return counts.reshape(len(row), -1), line[ranges(ends - RECENT, held)].reshape(recent.shape)


class BestLr(Regression):
    """It has no weight for each student, as those it predicts are new to it."""

    training_defaults: ClassVar[dict[str, Any]] = {"epochs": 0}
    search: ClassVar = {"penalty": (0.3, 1.0, 3.0, 10.0, 30.0)}

    def __init__(self, sizes: Sizes, penalty: Amount = 1.0) -> None:
        super().__init__(sizes, penalty)
        width = 3 + 2 * len(SPANS) * self.tally.timed
        self.shared = nn.Parameter(torch.zeros(width))
        self.skill = id_table(sizes.skills, width)
        self.overall = nn.Parameter(torch.zeros(2))
        self.item_easiness = id_table(sizes.items, 1) if sizes.items > 1 else None

    def initial_state(self) -> State:
        state = super().initial_state() | {"totals": torch.from_numpy(np.zeros((1, 2)))}
        if self.tally.timed:
            state["recent"] = torch.from_numpy(np.tile([-1, 0], (1, RECENT, 1)))
        return state

    def terms(self, practice: Practice, state: State, seen: NDArray) -> tuple[list[Term], State]:
        batch = practice.batch
        past, after = self.tally(practice, state)
        factors = performance_factors(practice, past, seen)
        if self.tally.timed:
            counts, recent = _in_windows(practice, state["recent"].numpy(), past.since_answer, seen)
            factors = np.column_stack([factors, np.log1p(counts)])
            after["recent"] = torch.from_numpy(recent)
        terms = skill_terms(self.shared, self.skill, factors, practice)

        rows = np.arange(len(batch))
        counts, totals = _in_all(batch, state["totals"].numpy())
        after["totals"] = torch.from_numpy(totals)
        terms.append(Term(self.overall, None, np.log1p(counts[seen]), rows))
        if self.item_easiness is not None:
            terms.append(Term(self.item_easiness, batch.item, np.ones((len(rows), 1)), rows))
        return terms, after
