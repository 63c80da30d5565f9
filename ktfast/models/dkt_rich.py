"""DKT with rich features through a stacked autoencoder (Yu and Zheng, 2022)."""

import numpy as np
import torch
from torch import Tensor, nn

from ktfast.data.measures import MEASURES
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.dkt import Recurrent
from ktfast.models.practice import log_bins
from ktfast.models.settings import Count, Share

BINS = {"response_time": 12, "attempts": 6, "hints": 5, "first_action": 4}
WIDTH = 3 * sum(BINS.values())  # alone, and crossed with a wrong and a right answer
PRETRAINING_ROWS, PRETRAINING_STEPS = 20_000, 300
FEWEST_SHARED = 64  # answers, to repay finding those that are alike


def _binned(batch: Batch, name: str, count: int) -> np.ndarray:
    values = batch.measure(name)
    if kinds := MEASURES[name].words:  # each has a bin of its own
        values = 2 ** np.minimum(values, max(kinds.values())) - 1
    return log_bins(values, count)


def one_hot(batch: Batch) -> tuple[Tensor, Tensor]:
    """The distinct rows `[K, WIDTH]`, and which of them each answer has."""
    alone = np.hstack([_binned(batch, name, count) for name, count in BINS.items()])
    first = which = np.arange(len(batch))
    if len(batch) >= FEWEST_SHARED:
        patterns = 2 * (alone * 2.0 ** np.arange(alone.shape[1])).sum(1) + batch.correct
        _, first, which = np.unique(patterns, return_index=True, return_inverse=True)
    alone, right = alone[first], batch.correct[first, None].astype(np.float32)
    return batch.tensor(np.hstack([alone, alone * (1 - right), alone * right])), batch.tensor(which)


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
        self.encoder = nn.ModuleList([nn.Linear(WIDTH, middle), nn.Linear(middle, WIDTH // 2)])

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        """Trains each layer to reconstruct its input, through its own transposed weights."""
        if not fresh:
            return
        rows = np.random.default_rng(seed).integers(len(data.correct), size=PRETRAINING_ROWS)
        batch = Batch(data, rows, np.ones_like(rows), np.zeros_like(rows), self.device)
        distinct, which = one_hot(batch)
        inputs = distinct[which]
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

    def describe(self, batch: Batch) -> list[Tensor]:
        code, which = one_hot(batch)
        for layer in self.encoder:
            code = layer(code).tanh()
        return [nn.functional.embedding(which, code)]
