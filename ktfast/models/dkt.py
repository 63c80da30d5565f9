"""DKT (Piech et al., 2015), and DKT with forgetting as Yu and Zheng (2022) use it."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.linalg import vecdot
from torch.nn.functional import embedding
from torch.nn.utils.rnn import PackedSequence

from ktfast.models.base import Model, Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.practice import Practice, Tally, log_bins
from ktfast.models.settings import Count, Share
from ktfast.models.state import State
from ktfast.ops import precision
from ktfast.ops.dense import linear
from ktfast.ops.dropout import Dropout
from ktfast.ops.kernels.backends import is_plain_cpu
from ktfast.ops.lstm import arranged, lstm_scan
from ktfast.ops.sparse import sparse_linear

GAP_BINS, COUNT_BINS = 24, 10


def run_lstm(lstm: nn.LSTM, batch: Batch, inputs: Tensor, state: State) -> tuple[Tensor, ...]:
    """The hidden vector before each answer `[L, hidden]`, then the last hidden vectors and cells.

    This is one call of PyTorch's LSTM, on the rows in order of time and then longest student first.
    """
    order = np.argsort(-batch.lengths, kind="stable")
    ranks, widths = np.argsort(order), np.bincount(batch.step)
    places = (np.cumsum(widths) - widths)[batch.step] + ranks[batch.owner]
    previous = np.where(batch.step > 0, len(order) + np.roll(places, 1), batch.owner)
    by_time, sources, *sorting = batch.tensors(np.argsort(places), previous, order, ranks)
    packed = PackedSequence(embedding(by_time, inputs), torch.from_numpy(widths), *sorting)
    with precision.float32(inputs.device):
        outputs, (hidden, cell) = lstm(packed, (state["hidden"][None], state["cell"][None]))
    return embedding(sources, torch.cat([state["hidden"], outputs.data])), hidden[0], cell[0]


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
        self.lstm: Any = nn.LSTM(dim + bins + described, hidden)
        self.dropout = Dropout(dropout)
        if forgetting:  # scales the embedding and the hidden vector; starts as no change
            self.forget = nn.Parameter(torch.zeros(bins, dim + hidden))

    def initial_state(self) -> State:
        zeros = torch.zeros(1, self.lstm.hidden_size, device=self.device)
        return {"hidden": zeros, "cell": zeros} | (self.tally.initial_state() if self.tally else {})

    def describe(self, batch: Batch) -> list[NDArray]:
        """Further inputs about each answer. The LSTM shows them only to later predictions."""
        return []

    def encode(self, further: list[Tensor]) -> list[Tensor]:
        """What the LSTM takes for any gaps and counts, followed by the arrays of `describe`."""
        return further

    def gaps_and_counts(self, batch: Batch, state: State) -> tuple[NDArray, State]:
        """One-hot: the gap since each skill, its count of answers, and the gap since any."""
        assert self.tally
        practice = Practice(batch)
        past, state = self.tally(practice, state)
        since_skill = log_bins(past.since_skill, GAP_BINS)
        count = log_bins(past.outcomes.sum(1), COUNT_BINS)
        since_answer = log_bins(past.since_answer, GAP_BINS)
        on_skills = practice.mean(np.hstack([since_skill, count]))
        return np.hstack([on_skills, since_answer], dtype=np.float32), state

    def input_gates(self, value: Tensor, *further: Tensor) -> Tensor:
        """The inputs' part of the LSTM's gates."""
        lstm, inputs = self.lstm, [value, *further]
        weights = lstm.weight_ih_l0.split_with_sizes([each.shape[1] for each in inputs], 1)
        terms, bias = [*zip(inputs, weights, strict=True)], lstm.bias_ih_l0 + lstm.bias_hh_l0
        gates = sparse_linear(*terms.pop(1), bias) if self.tally else linear(*terms.pop(), bias)
        for each, weight in terms:
            gates.addmm_(each, weight.T)
        return gates

    def scaled(self, rows: Tensor, features: Tensor, columns: slice) -> Tensor:
        """By the gaps and counts, through those columns of `forget`."""
        weight = self.forget[:, columns].T
        return rows * sparse_linear(features, weight, weight.new_ones(len(weight)))

    def panels(self) -> Tensor:
        return arranged(self.lstm.weight_hh_l0)

    def recur(self, batch: Batch, further: list[Tensor], state: State) -> tuple[Tensor, ...]:
        """As `run_lstm`, on the embeddings and `further` inputs, led by any gaps and counts."""
        is_fused = is_plain_cpu(state["hidden"]) and self.skill_value.dtype is torch.float32
        if is_fused and not further:
            gates = batch.per_outcome(self.skill_value, self.input_gates)
        else:
            value = batch.per_outcome(self.skill_value)  # (1)
            if self.tally:
                value = self.scaled(value, further[0], np.s_[: value.shape[1]])  # (2)
            if not is_fused:
                return run_lstm(self.lstm, batch, torch.cat([value, *further], 1), state)
            gates = self.input_gates(value, *further)
        first, panels = (state["hidden"], state["cell"]), batch.once(self.panels)
        return lstm_scan(gates, self.lstm.weight_hh_l0, *first, batch.counts, panels)

    def output(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """A skill's weights and bias, with those that all skills share."""
        shared, size = self.shared_output, self.lstm.hidden_size
        weights, bias = own.split_with_sizes([size, 1], 1)
        return weights + shared.weight[:, :size], bias + shared.bias

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        arrays = self.describe(batch)
        tallied: State = {}
        if self.tally:
            gaps_and_counts, tallied = self.gaps_and_counts(batch, state)
            arrays.insert(0, gaps_and_counts)
        further = self.encode([*batch.tensors(*arrays)])
        before, hidden, cell = self.recur(batch, further, state)  # (3)
        weights, bias = batch.per_skills(self.skill_output, self.output)
        if self.tally:
            features, size = further[0], before.shape[1]
            before = self.scaled(before, features, np.s_[-size:])
            bias = bias.addmm(features, self.shared_output.weight[:, size:].T)
        logits = vecdot(self.dropout(before), weights) + bias[:, 0]
        return logits, {"hidden": hidden, "cell": cell} | tallied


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
