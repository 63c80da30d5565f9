"""Runs a model over histories without gradients, in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.data.vocabulary import Encoded
from ktfast.models import bundles
from ktfast.models.base import Model
from ktfast.models.batch import Batch
from ktfast.models.state import State, most_students, restarted, select
from ktfast.ops import precision

CHUNK, ROWS_AT_ONCE = 200, 12_800
SUREST = 15.0  # a logit; much past it, float32 rounds a probability to 1


def chances(logits: Tensor) -> NDArray[np.float32]:
    """Never exactly 0 or 1."""
    return logits.clamp(-SUREST, SUREST).sigmoid().cpu().numpy()


def in_window(answers: Any, window: int) -> Any:
    """How many of that many answers came since the history last restarted."""
    return answers % window if window else answers


def groups(
    model: Model, lengths: NDArray, chunk: int = CHUNK, rows: int = ROWS_AT_ONCE
) -> Iterator[NDArray]:
    """Students of similar length to run together, longest first."""
    waiting, most = np.argsort(-lengths, kind="stable"), most_students(model.initial_state())
    while len(waiting):
        size = min(most, rows // min(chunk, lengths[waiting[0]]))
        yield waiting[:size]
        waiting = waiting[size:]


@torch.no_grad()
def walk(
    model: Model,
    data: Encoded,
    students: NDArray,
    window: int,
    chunk: int = CHUNK,
    state: State | None = None,
    before: NDArray | None = None,
    scoring: bool = False,
) -> Iterator[tuple[NDArray, Batch, Tensor, State, NDArray]]:
    """Yields, chunk by chunk: which of `students` took part, their batch, logits and new state,
    and which of them are now done.

    `state` and `before`, the answers it has seen, continue earlier histories. Only with `scoring`
    are bundles heeded, which changes the batch and logits but not the state.
    """
    active = np.arange(len(students))
    starts, ends = data.offsets[students], data.offsets[students + 1]
    positions = np.zeros_like(starts) if before is None else before
    state = state or model.new_students(len(students))
    while len(active):
        lengths: NDArray = np.minimum(ends - starts, chunk)
        if window:
            lengths = np.minimum(lengths, window - positions)
        batch = Batch(data, starts, lengths, positions, model.device)
        with precision.float32(batch.device):
            if scoring:
                batch, logits, state = bundles.forward(model, batch, state)
            else:
                logits, state = model(batch, state)
        starts, positions = starts + lengths, in_window(positions + lengths, window)
        if not positions.all() and model.is_cleared_after(window):
            state = restarted(model.initial_state(), state, positions == 0)
        going = starts < ends
        yield active, batch, logits, state, ~going
        if not going.all():
            active, starts, ends, positions = (
                each[going] for each in (active, starts, ends, positions)
            )
            state = select(state, np.flatnonzero(going))


def last_states(
    model: Model,
    data: Encoded,
    students: NDArray,
    window: int,
    state: State | None = None,
    before: NDArray | None = None,
) -> Iterator[tuple[NDArray, State]]:
    """As `walk`, but yields only which of `students` have come to their end, and their state."""
    for active, _, _, after, done in walk(model, data, students, window, CHUNK, state, before):
        if done.any():
            yield active[done], select(after, np.flatnonzero(done))


def predict(model: Model, data: Encoded, window: int) -> NDArray[np.float32]:
    """The probability of each answer being correct."""
    probability = np.empty(len(data.correct), np.float32)
    for students in groups(model, data.lengths):
        pieces = [
            (batch.rows, logits)
            for _, batch, logits, *_ in walk(model, data, students, window, scoring=True)
        ]
        rows, logits = zip(*pieces, strict=True)
        probability[np.concatenate(rows)] = chances(torch.cat(logits))
    return probability
