"""DKT (Piech et al., 2015), and DKT with forgetting as Yu and Zheng (2022) use it."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ktfast.arrays import ranges
from ktfast.models.base import Model, Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.practice import Practice, Tally, log_bins
from ktfast.models.settings import Count, Share
from ktfast.models.state import State
from ktfast.ops import precision

GAP_BINS, COUNT_BINS = 24, 10


def run_lstm(lstm: nn.LSTM, batch: Batch, inputs: Tensor, state: State) -> tuple[Tensor, State]:
    """The hidden vector before each answer `[L, hidden]`, and the state after the last ones.

    The LSTM runs on full rectangles, from one student's end to the next's. On a CPU that is
    several times faster than a PackedSequence, and it computes no padding.
    """
    order = np.argsort(-batch.lengths, kind="stable")
    lengths, starts = batch.lengths[order], (np.cumsum(batch.lengths) - batch.lengths)[order]
    widths = np.searchsorted(-lengths, -np.arange(lengths[0]))  # students still going at each step
    by_time = starts[ranges(np.zeros_like(widths), widths)] + np.repeat(
        np.arange(len(widths)), widths
    )
    sizes, steps = (each[::-1].tolist() for each in np.unique(widths, return_counts=True))
    blocks = inputs[batch.tensor(by_time)].split(
        [size * count for size, count in zip(sizes, steps, strict=True)]
    )
    hidden, cell = (state[name][batch.tensor(order)][None] for name in ("hidden", "cell"))
    before: list[Tensor] = []
    finished: list[Tensor] = []
    for block, size, next_size in zip(blocks, sizes, [*sizes[1:], 0], strict=True):
        start = hidden[:, :size].contiguous()
        with precision.float32(block.device):
            outputs, (hidden, cell) = lstm(
                block.unflatten(0, (-1, size)), (start, cell[:, :size].contiguous())
            )
        before += [start[0], outputs[:-1].flatten(0, 1)]
        finished.insert(0, torch.stack([hidden[0, next_size:], cell[0, next_size:]]))
    hidden, cell = torch.cat(finished, 1)[:, batch.tensor(np.argsort(order))]
    return nn.functional.embedding(batch.tensor(np.argsort(by_time)), torch.cat(before)), {
        "hidden": hidden,
        "cell": cell,
    }


class Recurrent(Model):
    """An LSTM over (skill, outcome), with an output for each skill."""

    training_defaults: ClassVar[dict[str, Any]] = {"items": False}
    search: ClassVar = {"hidden": (50, 100, 200), "dropout": (0.1, 0.25, 0.4)}

    def __init__(
        self,
        sizes: Sizes,
        hidden: int,
        dim: int,
        dropout: float,
        forgetting: bool,
        described: int = 0,
    ) -> None:
        super().__init__()
        self.tally = Tally(sizes) if forgetting else None
        bins = 2 * GAP_BINS + COUNT_BINS if forgetting else 0
        self.skill_value = id_table(sizes.skills, 2 * dim, 0.3)
        self.skill_output = id_table(sizes.skills, hidden + 1)
        self.shared_output = nn.Linear(hidden + bins, 1)
        self.lstm = nn.LSTM(dim + bins + described, hidden)
        self.dropout = nn.Dropout(dropout)
        if forgetting:  # scales the embedding and the hidden vector; starts as no change
            self.forget = nn.Parameter(torch.zeros(bins, dim + hidden))

    def initial_state(self) -> State:
        zeros = torch.zeros(1, self.lstm.hidden_size, device=self.device)
        return {"hidden": zeros, "cell": zeros} | (self.tally.initial_state() if self.tally else {})

    def describe(self, batch: Batch) -> list[Tensor]:
        """Further inputs about each answer. The LSTM shows them only to later predictions."""
        return []

    def gaps_and_counts(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """One-hot: the gap since each skill, its count of answers, and the gap since any."""
        assert self.tally
        practice = Practice(batch)
        past, state = self.tally(practice, state)
        since_skill = log_bins(past.since_skill, GAP_BINS)
        count = log_bins(past.outcomes.sum(1), COUNT_BINS)
        since_answer = log_bins(past.since_answer, GAP_BINS)
        on_skills = practice.mean(np.hstack([since_skill, count]))
        return batch.tensor(np.hstack([on_skills, since_answer])), state

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        value = batch.per_outcome(self.skill_value)  # (1)
        forgetting: list[Tensor] = []
        tallied: State = {}
        if self.tally:
            features, tallied = self.gaps_and_counts(batch, state)
            forgetting = [features]
            on_input, on_output = (1 + features @ self.forget).tensor_split([value.shape[1]], 1)
            value = value * on_input  # (2)
        inputs = torch.cat([value, *forgetting, *self.describe(batch)], 1)
        hidden, state = run_lstm(self.lstm, batch, inputs, state)  # (3)
        hidden = self.dropout(hidden * on_output if self.tally else hidden)
        own = batch.per_skills(self.skill_output)
        shared = self.shared_output(torch.cat([hidden, *forgetting], 1))[:, 0]
        return (hidden * own[:, :-1]).sum(1) + own[:, -1] + shared, state | tallied


class Dkt(Recurrent):
    def __init__(
        self, sizes: Sizes, hidden: Count = 200, dim: Count = 64, dropout: Share = 0.4
    ) -> None:
        super().__init__(sizes, hidden, dim, dropout, forgetting=False)


class DktForget(Recurrent):
    """Adds the gaps since the same skill and since the last answer, and the count of attempts."""

    def __init__(
        self, sizes: Sizes, hidden: Count = 200, dim: Count = 64, dropout: Share = 0.4
    ) -> None:
        super().__init__(sizes, hidden, dim, dropout, forgetting=True)
