"""A student's past practice on each skill, worked out on the host from the answers alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.arrays import ranks_in_runs
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes, State
from ktfast.models.batch import Batch
from ktfast.ops.kernels.backends import cpu_kernels

MOST_CELLS = 8192  # with more skills than this, some share a cell of a student's state
HISTORIES_AT_ONCE = 256


def cell_count(sizes: Sizes) -> int:
    return min(sizes.skills, MOST_CELLS)


def whole_histories(
    data: Encoded, starts: NDArray, lengths: NDArray, device: torch.device
) -> Iterator[Batch]:
    """A few at a time, for a model that fits itself."""
    for first in range(0, len(starts), HISTORIES_AT_ONCE):
        some = slice(first, first + HISTORIES_AT_ONCE)
        yield Batch(data, starts[some], lengths[some], np.zeros_like(starts[some]), device)


def opens_bundle(batch: Batch) -> NDArray[np.bool_]:
    """`[L]`: false for an answer that was submitted together with the row before."""
    if batch.data.bundles is None:
        return np.ones(len(batch), bool)
    return ~batch.data.bundles.together[batch.rows] | (batch.step == 0)


class Practice:
    """The batch's E pairs of an answer and one of its skills, in runs by student and skill."""

    def __init__(self, batch: Batch, cells: int) -> None:
        row, skill = batch.skills.owners, batch.skills.members
        cell = batch.owner[row] * cells + skill % cells
        # Two skills of one answer that share a cell count once, or the second would see its label.
        order = np.unique(cell * len(batch) + row, return_index=True)[1] if len(row) > 1 else row
        row = row[order]
        self.batch, self.member = batch, order  # member: in `batch.skills`
        self.row, self.skill, self.cell = row, skill[order], cell[order]  # cell: in [B * cells]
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

    def recalled(self, table: Tensor) -> NDArray:
        """Each pair's cell of a host state `[B, cells, D]`."""
        return table.numpy()[np.divmod(self.cell, table.shape[1])]

    def stored(self, table: Tensor, after: NDArray) -> Tensor:
        """A copy of the state, with each run's last value of `after [E, D]` in its cell."""
        copy = table.numpy().copy()
        copy.reshape(-1, copy.shape[2])[self.cell[self.last]] = after[self.last]
        return torch.from_numpy(copy)


class Answers(NamedTuple):
    """Stretches of histories, as the scans in csrc/cpu/practice.cpp take them."""

    lengths: NDArray  # [B]
    positions: NDArray  # [B]
    correct: NDArray  # [L]
    skills: NDArray  # each answer's, one after another
    sizes: NDArray  # [L]: how many skills each answer has
    times: NDArray | None  # [L], NaN where unknown; None counts time in answers


class Past(NamedTuple):
    """What preceded each answer. A gap is NaN when there was nothing before."""

    outcomes: NDArray  # [E, 2]: earlier wrong and right answers on the skill
    since_skill: NDArray  # [E]
    since_answer: NDArray  # [L]


class Tally:
    """Counts and gaps: in seconds if the training log had a clock, and otherwise in answers."""

    def __init__(self, sizes: Sizes, extra: int = 0) -> None:
        self.cells, self.timed, self.sums = cell_count(sizes), "time" in sizes.measures, 2 + extra

    def initial_state(self) -> State:
        tally = np.tile([0] * self.sums + [np.nan], (1, self.cells, 1))  # then when last practised
        return {"tally": torch.from_numpy(tally), "clock": torch.from_numpy(np.array([np.nan]))}

    def answers(self, batch: Batch) -> Answers:
        members, _, sizes = batch.skills
        times = batch.measure("time") if self.timed else None
        return Answers(batch.lengths, batch.positions, batch.correct, members, sizes, times)

    def __call__(self, practice: Practice, state: State) -> tuple[Past, State]:
        on_skill, since_answer, tally, clock = cpu_kernels.count_practice(
            self.answers(practice.batch), state["tally"].numpy(), state["clock"].numpy()
        )
        found = on_skill[practice.member]
        after = {"tally": torch.from_numpy(tally), "clock": torch.from_numpy(clock)}
        return Past(found[:, :2], found[:, 2], since_answer), after


def log_bins(values: NDArray, count: int) -> NDArray:
    """One-hot: bin 0 for NaN, then floor(log2(1 + value)), with the last bin open."""
    bins = np.where(np.isnan(values), 0, np.minimum(np.log2(1 + values) + 1, count - 1))
    return np.eye(count, dtype=np.float32)[bins.astype(np.int64)]
