"""simpleKT (Liu, Liu, Chen, Huang and Luo, 2023): Rasch embeddings and ordinary attention."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.settings import Count, Share
from ktfast.models.state import State
from ktfast.models.transformer import Block, Buckets
from ktfast.models.windows import WINDOW, Windowed, Windows, empty_window
from ktfast.ops.dense import Linear
from ktfast.ops.dropout import Dropout


def _sinusoids(dim: int) -> Tensor:
    """`[WINDOW, dim]`: the positions of Vaswani et al."""
    column = torch.arange(dim)
    angles = torch.arange(WINDOW)[:, None] / 10_000 ** (column // 2 * 2 / dim)
    return torch.where(column % 2 == 0, angles.sin(), angles.cos())


class SimpleKt(Windowed):
    """A question is x = z + m * v, and an interaction is y = z + r. Without items, x = z."""

    training_defaults: ClassVar[dict[str, Any]] = {"window": WINDOW, "batch_size": 16}
    item_decay = 3e-4
    search: ClassVar = {"dim": (64, 128, 256), "blocks": (1, 2, 4), "dropout": (0.05, 0.1, 0.3)}
    position: Tensor

    def __init__(
        self,
        sizes: Sizes,
        dim: Count = 64,
        heads: Count = 4,
        blocks: Count = 1,
        feed_forward: Count = 128,
        dropout: Share = 0.1,
    ) -> None:
        super().__init__()
        self.skill = id_table(sizes.skills, dim, 0.5)  # z
        self.outcome = id_table(2, dim, 0.5)  # r
        self.item_difficulty = id_table(sizes.items, dim) if sizes.items > 1 else None  # m
        if sizes.items > 1:
            self.skill_variation = nn.Parameter(torch.ones(sizes.skills, dim))  # v
        self.register_buffer("position", _sinusoids(dim), persistent=False)
        self.blocks = nn.ModuleList(
            Block(dim, heads, feed_forward, dropout, tied=True) for _ in range(blocks)
        )
        self.head = nn.Sequential(
            *(Linear(2 * dim, dim), nn.ReLU(inplace=True), Dropout(dropout)),
            *(Linear(dim, dim), nn.ReLU(inplace=True), Dropout(dropout)),
            Linear(dim, 1),
        )

    def initial_state(self) -> State:
        return empty_window(self.skill)

    def embed(self, batch: Batch) -> Tensor:
        """x and y, side by side."""
        question = skill = batch.per_skills(self.skill)
        if self.item_difficulty is not None:
            variation = batch.per_skills(self.skill_variation)
            question = skill + batch.per_item(self.item_difficulty) * variation
        return torch.cat([question, skill + embedding(batch.outcomes, self.outcome)], 1)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        windows = Windows(batch, state, self.embed(batch))
        buckets = Buckets(batch, windows.lengths)
        questions, interactions = windows.rows.chunk(2, 1)
        position = embedding(buckets.steps, self.position)
        knowledge = questions + position
        interactions = interactions + position
        for block in self.blocks:
            knowledge = block(knowledge, interactions, buckets)
        return self.head(windows.own(torch.cat([knowledge, questions], 1)))[:, 0], windows.state
