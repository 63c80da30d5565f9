"""Runs any model so that answers submitted together are predicted from the state before them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.arrays import ranges
from ktfast.models.base import Model, State, most_students, select
from ktfast.models.batch import Batch


def forward(model: Model, batch: Batch, state: State) -> tuple[Batch, Tensor, State]:
    """The answers that are scored, their logits, and the state after the batch.

    The stretches are run from one bundle to the next. There, each further answer of the bundle is
    put to a copy of the state. A bundle is scored whole by the batch that has its first answer.
    """
    data = batch.data
    if data.bundles is None:
        logits, state = model(batch, state)
        return batch, logits, state
    students, positions = np.arange(len(batch.lengths)), batch.positions
    starts = batch.rows[batch.lengths.cumsum() - batch.lengths]
    ends = starts + batch.lengths
    scored, finished = [], []
    while len(students):
        further, next_bundle = data.bundles.ahead(starts)
        rows, askers = ranges(starts + 1, further), np.arange(len(starts)).repeat(further)
        if len(rows):
            scored.append((rows, _ask(model, batch, rows, positions, state, askers)))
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
    rows = np.concatenate([each for each, _ in scored])
    state = {name: torch.cat([each[name] for _, each in finished]) for name in state}
    return (
        Batch(data, rows, np.ones_like(rows), np.zeros_like(rows), batch.device),
        torch.cat([each for _, each in scored]),
        select(state, np.concatenate([each for each, _ in finished]).argsort()),
    )


def _ask(
    model: Model, batch: Batch, rows: NDArray, positions: NDArray, state: State, askers: NDArray
) -> Tensor:
    """Each row's logit as the next answer of its asker."""
    logits, most = [], most_students(state)
    for first in range(0, len(rows), most):
        some, whose = rows[first : first + most], askers[first : first + most]
        questions = Batch(batch.data, some, np.ones_like(some), positions[whose], batch.device)
        logits.append(model(questions, select(state, whose))[0])
    return torch.cat(logits)
