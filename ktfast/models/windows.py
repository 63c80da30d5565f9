"""Models that attend within windows. Their state is the embeddings of the latest WINDOW answers.

Answer k has row k % WINDOW, so the window still open comes first. Rows not yet written are zero.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from ktfast.arrays import cut, ranges
from ktfast.models.base import Model
from ktfast.models.batch import Batch, to_device
from ktfast.models.state import State

WINDOW = 200


class Windowed(Model):
    window = WINDOW

    def is_cleared_after(self, window: int) -> bool:
        return window % WINDOW != 0

    def at_its_fullest(self, state: State, positions: NDArray) -> tuple[State, NDArray]:
        """A window of the latest answers, with room for one more."""
        rows, held = state["window"], positions % WINDOW
        is_full = rows[:, -1].any(1).cpu().numpy()
        order = (np.where(is_full, held + 1, 0)[:, None] + np.arange(WINDOW)) % WINDOW
        rows = rows.take_along_dim(to_device(order, rows.device)[..., None], 1)
        return {"window": rows}, np.where(is_full, WINDOW - 1, held)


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
        kept = np.minimum(batch.lengths, WINDOW)
        self.lengths = cut(totals, WINDOW)[2]
        self._holds_earlier = held.any()
        indices = [
            self.lengths,
            ranges(starts + totals - kept, kept),
            slots.repeat(kept) + ranges(totals - kept, kept) % WINDOW,
        ]
        if self._holds_earlier:
            indices += (
                ranges(starts + held, batch.lengths),
                ranges(starts, held),
                ranges(slots, held),
            )
        self.counts, latest, in_state, *placing = batch.tensors(*indices)
        if self._holds_earlier:
            self._new, earlier, from_state = placing
            rows = rows.new_zeros(int(totals.sum()), rows.shape[1]).index_put((self._new,), rows)
            rows = rows.index_put((earlier,), state["window"].flatten(0, 1)[from_state])
        self.rows = rows

        window = state["window"].clone(memory_format=torch.contiguous_format)
        window.view(-1, rows.shape[1])[in_state] = rows.detach()[latest]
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
