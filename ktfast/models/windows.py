"""The state of a model that attends within windows: the embeddings of the window still open."""

import numpy as np
from torch import Tensor

from ktfast.arrays import cut, ranges
from ktfast.models.batch import Batch
from ktfast.models.state import State

WINDOW = 200


class Windows:
    """A batch's embeddings `[L, D]`, after those that each student's state holds: R rows in all.

    Attributes:
        rows: `[R, D]`, window after window.
        lengths: The number of rows in each window.
        new: `[L]`: which rows are the batch's own.
        state: The state after the batch.
    """

    def __init__(self, batch: Batch, state: State, rows: Tensor) -> None:
        held = batch.positions % WINDOW
        totals = held + batch.lengths
        starts = np.cumsum(totals) - totals
        slots = np.arange(len(held)) * WINDOW  # where each student's window starts in the state
        self.new = batch.tensor(ranges(starts + held, batch.lengths))
        if held.any():
            earlier = state["window"].flatten(0, 1)[batch.tensor(ranges(slots, held))]
            rows = rows.new_zeros(int(totals.sum()), rows.shape[1]).index_put((self.new,), rows)
            rows = rows.index_put((batch.tensor(ranges(starts, held)),), earlier)
        self.rows = rows
        self.lengths = cut(totals, WINDOW)[2]

        left = totals % WINDOW
        window = rows.new_zeros(state["window"].shape)
        kept = rows.detach()[batch.tensor(ranges(starts + totals - left, left))]
        window.view(-1, rows.shape[1])[batch.tensor(ranges(slots, left))] = kept
        self.state = {"window": window}


def empty_window(table: Tensor) -> State:
    """For a question's and an answer's embeddings side by side, each as wide as the table."""
    return {"window": table.new_zeros(1, WINDOW, 2 * table.shape[1])}


def check_heads(dim: int, heads: int) -> None:
    if dim % heads:
        raise ValueError(f"dim must be a multiple of heads; got {dim} and {heads}")
