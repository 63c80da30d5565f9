"""A transformer block over packed windows, in which a step attends only to earlier ones."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding

from ktfast.arrays import ranges
from ktfast.models.batch import Batch
from ktfast.models.windows import check_heads
from ktfast.ops.dense import Linear
from ktfast.ops.dropout import Dropout

BUCKET = 25  # windows whose lengths round up to the same multiple of this are padded together


class Buckets:
    """Deals packed rows into grids of windows of like length, which need little padding.

    Attributes:
        steps: Each row's place in its window.
    """

    def __init__(self, batch: Batch, lengths: NDArray) -> None:
        starts = np.cumsum(lengths) - lengths
        bucket = -(-lengths // BUCKET)
        grids: list[NDArray] = []
        places = np.empty(lengths.sum(), np.int64)  # of each row, in the grids laid end to end
        for each in np.unique(bucket):
            own = bucket == each
            steps = np.arange(lengths[own].max())
            firsts = sum(grid.size for grid in grids) + np.arange(own.sum()) * len(steps)
            places[ranges(starts[own], lengths[own])] = ranges(firsts, lengths[own])
            # A window's last row pads it, where only other padding can attend to it.
            grids.append(starts[own, None] + np.minimum(steps, lengths[own, None] - 1))
        self.shapes = [grid.shape for grid in grids]
        self.rows, self.places, self.steps = batch.tensors(
            np.concatenate(grids, axis=None), places, ranges(np.zeros_like(lengths), lengths)
        )

    def deal(self, rows: Tensor, heads: int) -> list[Tensor]:
        """`[R, heads * width]` to a `[windows, heads, steps, width]` for each bucket."""
        parts = embedding(self.rows, rows).split([count * steps for count, steps in self.shapes])
        return [
            part.view(*shape, heads, -1).transpose(1, 2).contiguous()
            for part, shape in zip(parts, self.shapes, strict=True)
        ]

    def collect(self, grids: list[Tensor]) -> Tensor:
        """The reverse of `deal`."""
        parts = [grid.transpose(1, 2).flatten(2).flatten(0, 1) for grid in grids]
        return embedding(self.places, torch.cat(parts))


class Block(nn.Module):
    """Multi-head attention and a feed-forward layer, each with a residual and a layer norm.

    When `tied`, the keys are the queries too. A window's first step reads zero.
    """

    def __init__(self, dim: int, heads: int, feed_forward: int, dropout: float, tied: bool) -> None:
        super().__init__()
        check_heads(dim, heads)
        self.heads = heads
        self.query = Linear(dim, dim)
        nn.init.xavier_normal_(self.query.weight)  # when tied, like starts by attending to like
        self.key = None if tied else Linear(dim, dim, bias=False)  # a softmax ignores a bias
        self.value = Linear(dim, dim)
        self.output = Linear(dim, dim)
        self.norm = nn.LayerNorm(dim)
        self.feed_forward = nn.Sequential(
            Linear(dim, feed_forward),
            nn.ReLU(inplace=True),
            Dropout(dropout),
            Linear(feed_forward, dim),
        )
        self.last_norm = nn.LayerNorm(dim)
        self.dropout = Dropout(dropout)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        steps, width = queries.shape[2:]
        not_earlier = torch.full((steps, steps), -1e30, device=queries.device).triu()
        scores = (queries * width**-0.5) @ keys.mT + not_earlier
        return self.dropout(scores.softmax(-1)) @ values

    def forward(self, x: Tensor, y: Tensor, buckets: Buckets) -> Tensor:
        """The queries come from `x`, and the values and any keys of their own from `y`."""
        queries = buckets.deal(self.query(x), self.heads)
        keys = queries if self.key is None else buckets.deal(self.key(y), self.heads)
        values = buckets.deal(self.value(y), self.heads)
        reads = buckets.collect([*map(self.attend, queries, keys, values)])
        reads = reads * (buckets.steps > 0)[:, None]
        x = self.norm(x + self.dropout(self.output(reads)))
        return self.last_norm(x + self.dropout(self.feed_forward(x)))
