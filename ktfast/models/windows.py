"""The state of a model that attends within windows: the embeddings of the window still open."""

import numpy as np
from torch import Tensor
from torch.nn.functional import embedding

from ktfast.arrays import cut, ranges
from ktfast.models.batch import Batch
from ktfast.models.state import State

WINDOW = 200


class Windows:
    """A batch's embeddings `[L, D]`, after those that each student's state holds: R rows in all.

    Attributes:
        rows: `[R, D]`, window after window.
        lengths: The number of rows in each window.
        counts: The same, as a tensor on the batch's device.
        state: The state after the batch.
    """

    def __init__(self, batch: Batch, state: State, rows: Tensor) -> None:
        held = batch.positions % WINDOW
        totals = held + batch.lengths
        starts = np.cumsum(totals) - totals
        slots = np.arange(len(held)) * WINDOW  # where each student's window starts in the state
        left = totals % WINDOW
        self.lengths = cut(totals, WINDOW)[2]
        self._holds_earlier = held.any()
        indices = [self.lengths, ranges(starts + totals - left, left), ranges(slots, left)]
        if self._holds_earlier:
            indices += (
                ranges(starts + held, batch.lengths),
                ranges(starts, held),
                ranges(slots, held),
            )
        self.counts, still_open, in_state, *placing = batch.tensors(*indices)
        if self._holds_earlier:
            self._new, earlier, from_state = placing
            rows = rows.new_zeros(int(totals.sum()), rows.shape[1]).index_put((self._new,), rows)
            rows = rows.index_put((earlier,), state["window"].flatten(0, 1)[from_state])
        self.rows = rows

        window = rows.new_zeros(state["window"].shape)
        window.view(-1, rows.shape[1])[in_state] = rows.detach()[still_open]
        self.state = {"window": window}

    def own(self, rows: Tensor) -> Tensor:
        """Of `[R, D]`, the L rows that are the batch's own."""
        return embedding(self._new, rows) if self._holds_earlier else rows


def empty_window(table: Tensor) -> State:
    """For a question's and an answer's embeddings side by side, each as wide as the table."""
    return {"window": table.new_zeros(1, WINDOW, 2 * table.shape[1])}


def check_heads(dim: int, heads: int) -> None:
    if dim % heads:
        raise ValueError(f"dim must be a multiple of heads; got {dim} and {heads}")
