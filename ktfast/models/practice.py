"""A student's past practice on each skill, worked out on the host from the answers alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.arrays import ranks_in_runs, run_starts
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.state import State
from ktfast.ops.kernels.backends import cpu_kernels

HISTORIES_AT_ONCE, ANSWERS_AT_ONCE = 256, 1 << 16


def whole_histories(
    data: Encoded, starts: NDArray, lengths: NDArray, device: torch.device
) -> Iterator[Batch]:
    """A few at a time, and fewer if they are long, for a model that fits itself."""
    histories = np.arange(len(starts))
    firsts = run_starts(histories // HISTORIES_AT_ONCE, lengths.cumsum() // ANSWERS_AT_ONCE)
    for some in np.split(histories, np.flatnonzero(firsts)[1:]):
        yield Batch(data, starts[some], lengths[some], 0 * some, device)


def opens_bundle(batch: Batch) -> NDArray[np.bool_]:
    """`[L]`: false for an answer that was submitted together with the row before."""
    if batch.data.bundles is None:
        return np.ones(len(batch), bool)
    return ~batch.data.bundles.together[batch.rows] | (batch.step == 0)


class Practice:
    """The batch's E pairs of an answer and one of its skills, in runs by student and skill.

    Without `by_skill`, all skills count as one. A model keeps its values for each run in a ledger:
    `bytes` with a record for each skill that the student has met, and none for the others.
    """

    def __init__(self, batch: Batch, by_skill: bool = True) -> None:
        row, skill = batch.skills.owners, batch.skills.members * by_skill
        cell = batch.owner[row] * (skill.max() + 1) + skill
        # An answer counts once in a run, or its second pair would see its label.
        order = np.unique(cell * len(batch) + row, return_index=True)[1] if len(row) > 1 else row
        row = row[order]
        self.batch, self.member = batch, order  # member: in `batch.skills`
        self.row, self.skill, self.cell = row, skill[order], cell[order]
        self.owner = batch.owner[row]
        counts = np.bincount(row)
        self.share, self.by_row, self.row_starts = (
            1 / counts[row],
            row.argsort(kind="stable"),
            counts.cumsum() - counts,
        )
        edges = np.ones(len(row) + 1, bool)
        edges[1:-1] = self.cell[1:] != self.cell[:-1]
        self.first, self.last = edges[:-1], edges[1:]
        self.rank = ranks_in_runs(self.first)
        self.start = np.arange(len(row)) - self.rank

    def mean(self, values: NDArray) -> NDArray:
        """`[E, D]` to `[L, D]`, over each answer's skills."""
        shares = (values * self.share[:, None])[self.by_row]
        return (
            shares if len(shares) == len(self.batch) else np.add.reduceat(shares, self.row_starts)
        )

    def tensor_mean(self, values: Tensor) -> Tensor:
        """`[E]` to `[L]`, over each answer's skills."""
        tensor = self.batch.tensor
        return values.new_zeros(len(self.batch)).index_put(
            (tensor(self.row),), values * tensor(self.share), accumulate=True
        )

    def recalled(self, ledgers: list[bytes], blank: Sequence[float]) -> NDArray:
        """`[E, D]`: each pair's values in its student's ledger, or else `blank`."""
        return cpu_kernels.recall(ledgers, self.owner, self.skill, blank)

    def stored(self, ledgers: list[bytes], after: NDArray) -> list[bytes]:
        """The ledgers, with each run's values from `after [runs, D]`."""
        return cpu_kernels.store(ledgers, self.owner[self.last], self.skill[self.last], after)


class Answers(NamedTuple):
    """Stretches of histories, as csrc/cpu/answers.h takes them."""

    lengths: NDArray  # [B]
    positions: NDArray  # [B]
    correct: NDArray  # [L]
    skills: NDArray  # each answer's, one after another
    starts: NDArray  # [L]: where each answer's begin
    times: NDArray | None  # [L], NaN where unknown; None counts time in answers

    @classmethod
    def of(cls, batch: Batch, timed: bool) -> "Answers":
        members, starts, _ = batch.skills
        times = batch.measure("time") if timed else None
        return cls(batch.lengths, batch.positions, batch.correct, members, starts, times)


class Past(NamedTuple):
    """What preceded each answer. A gap is NaN when there was nothing before."""

    outcomes: NDArray  # [E, 2]: earlier wrong and right answers on the skill
    since_skill: NDArray  # [E]
    since_answer: NDArray  # [L]


class Tally:
    """Counts and gaps: in seconds if the training log had a clock, and otherwise in answers."""

    def __init__(self, sizes: Sizes) -> None:
        self.timed = "time" in sizes.measures

    def initial_state(self) -> State:
        return {"tally": [b""], "clock": torch.from_numpy(np.array([np.nan]))}

    def __call__(self, practice: Practice, state: State) -> tuple[Past, State]:
        on_skill, since_answer, tally, clock = cpu_kernels.count_practice(
            Answers.of(practice.batch, self.timed), state["tally"], state["clock"].numpy()
        )
        found = on_skill[practice.member]
        after = {"tally": tally, "clock": torch.from_numpy(clock)}
        return Past(found[:, :2], found[:, 2], since_answer), after


def log_bins(values: NDArray, count: int) -> NDArray:
    """One-hot: bin 0 for NaN, then floor(log2(1 + value)), with the last bin open."""
    bins = np.where(np.isnan(values), 0, np.minimum(np.log2(1 + values) + 1, count - 1))
    return np.eye(count, dtype=np.float32)[bins.astype(np.int64)]
