"""DKT with rich features through a stacked autoencoder (Yu and Zheng, 2022)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.data.measures import MEASURES
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.dkt import Recurrent
from ktfast.models.practice import log_bins
from ktfast.models.settings import Count, Share
from ktfast.ops.dense import Linear
from ktfast.ops.kernels.backends import is_plain_cpu

BINS = {"response_time": 12, "attempts": 6, "hints": 5, "first_action": 4}
WIDTH = 3 * sum(BINS.values())  # alone, and crossed with a wrong and a right answer
PRETRAINING_ROWS, PRETRAINING_STEPS = 20_000, 300
FEWEST_SHARED = 64  # answers, to repay finding those that are alike


def _binned(batch: Batch, name: str, count: int) -> np.ndarray:
    values = batch.measure(name)
    if kinds := MEASURES[name].words:  # each has a bin of its own
        values = 2 ** np.minimum(values, max(kinds.values())) - 1
    return log_bins(values, count)


def one_hot(batch: Batch) -> NDArray:
    alone = np.hstack([_binned(batch, name, count) for name, count in BINS.items()])
    right = batch.correct[:, None].astype(np.float32)
    return np.hstack([alone, alone * (1 - right), alone * right])


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of `one_hot` on a CPU, and which of them each is."""
    bits = np.zeros((len(rows), 64), bool)
    bits[:, : 2 * WIDTH // 3] = rows.numpy()[:, WIDTH // 3 :]  # the crossed columns say it all
    patterns = np.packbits(bits).view(np.int64)
    _, first, which = np.unique(patterns, return_index=True, return_inverse=True)
    return rows[torch.from_numpy(first)], torch.from_numpy(which)


class DktRich(Recurrent):
    def __init__(
        self,
        sizes: Sizes,
        hidden: Count = 200,
        dim: Count = 64,
        dropout: Share = 0.4,
        forgetting: bool = True,
    ) -> None:
        super().__init__(sizes, hidden, dim, dropout, forgetting, described=WIDTH // 2)
        middle = WIDTH * 3 // 4
        self.encoder = nn.ModuleList([Linear(WIDTH, middle), Linear(middle, WIDTH // 2)])

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        """Trains each layer to reconstruct its input, through its own transposed weights."""
        if not fresh:
            return
        rows = np.random.default_rng(seed).integers(len(data.correct), size=PRETRAINING_ROWS)
        batch = Batch(data, rows, np.ones_like(rows), np.zeros_like(rows), self.device)
        inputs = batch.tensor(one_hot(batch))
        for layer in self.encoder:
            weight, _ = layer.parameters()
            offset = nn.Parameter(inputs.mean(0))
            optimizer = torch.optim.Adam([*layer.parameters(), offset], 0.01)
            for _ in range(PRETRAINING_STEPS):
                sample = inputs[torch.randint(len(inputs), (256,))]
                optimizer.zero_grad()
                nn.functional.mse_loss(layer(sample).tanh() @ weight + offset, sample).backward()
                optimizer.step()
            inputs = layer(inputs).tanh().detach()

    def describe(self, batch: Batch) -> list[NDArray]:
        return [one_hot(batch)]

    def encode(self, further: list[Tensor]) -> list[Tensor]:
        code, which = further[-1], None
        if len(code) >= FEWEST_SHARED and is_plain_cpu(code):
            code, which = _distinct(code)
        for layer in self.encoder:
            code = layer(code).tanh()
        return [*further[:-1], code if which is None else nn.functional.embedding(which, code)]
