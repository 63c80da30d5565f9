"""Runs any model so that answers submitted together are predicted from the state before them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.arrays import ranges
from ktfast.models import asking
from ktfast.models.base import Model
from ktfast.models.batch import Batch
from ktfast.models.state import State, joined, most_students, select


class _Opening(NamedTuple):
    """Students as they stand before a row each, and how many further answers come with it."""

    state: State
    rows: NDArray
    positions: NDArray
    further: NDArray


def forward(model: Model, batch: Batch, state: State) -> tuple[Batch, Tensor, State]:
    """The answers that are scored, their logits, and the state after the batch.

    The stretches are run from one bundle to the next, and each further answer of a bundle is put
    to a copy of the state there. A bundle is scored whole by the batch that has its first answer.
    """
    data = batch.data
    if data.bundles is None:
        logits, state = model(batch, state)
        return batch, logits, state
    students, positions = np.arange(len(batch.lengths)), batch.positions
    starts = batch.rows[batch.lengths.cumsum() - batch.lengths]
    ends, most_openings = starts + batch.lengths, most_students(state) // len(students)
    scored, finished, openings = [], [], []
    while len(students):
        further, next_bundle = data.bundles.ahead(starts)
        if further.any():
            openings.append(_Opening(state, starts, positions, further))
        lengths = np.minimum(next_bundle, ends) - starts
        part = Batch(data, starts, lengths, positions, batch.device)
        logits, state = model(part, state)
        first = np.flatnonzero(~data.bundles.together[part.rows])
        scored.append((part.rows[first], logits[part.tensor(first)]))

        starts, positions = starts + lengths, positions + lengths
        if (done := starts == ends).any():
            finished.append((students[done], select(state, np.flatnonzero(done))))
            state = select(state, np.flatnonzero(~done))
            students, starts, ends, positions = (
                each[~done] for each in (students, starts, ends, positions)
            )
        if openings and (len(openings) >= most_openings or len(students) == 0):
            scored.append(_further_answers(model, batch, openings))
            openings = []
    rows = np.concatenate([each for each, _ in scored])
    order = np.concatenate([each for each, _ in finished]).argsort()
    return (
        Batch(data, rows, np.ones_like(rows), np.zeros_like(rows), batch.device),
        torch.cat([each for _, each in scored]),
        select(joined([each for _, each in finished]), order),
    )


def _further_answers(
    model: Model, batch: Batch, openings: list[_Opening]
) -> tuple[NDArray, Tensor]:
    """Their rows and logits."""
    states, *arrays = zip(*openings, strict=True)
    firsts, positions, further = map(np.concatenate, arrays)
    rows, askers = ranges(firsts + 1, further), np.arange(len(firsts)).repeat(further)
    return rows, asking.logits(model, batch.data, rows, joined(states), askers, positions)
