"""SAKT: self-attentive knowledge tracing (Pandey and Karypis, 2019).

The coming exercise attends to the earlier interactions of its window. An exercise is a skill.
"""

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


class Sakt(Windowed):
    training_defaults: ClassVar[dict[str, Any]] = {"items": False, "window": WINDOW}
    search: ClassVar = {"dim": (64, 128, 256), "heads": (4, 8), "dropout": (0.1, 0.2, 0.3)}

    def __init__(
        self, sizes: Sizes, dim: Count = 64, heads: Count = 4, dropout: Share = 0.2
    ) -> None:
        super().__init__()
        self.exercise = id_table(sizes.skills, dim, 0.3)  # E
        self.interaction = id_table(sizes.skills, 2 * dim, 0.3)  # M, for wrong and right answers
        self.position = id_table(WINDOW, dim, 0.1)  # P
        self.block = Block(dim, heads, dim, dropout, tied=False)
        self.prediction = nn.Linear(dim, 1)

    def initial_state(self) -> State:
        return empty_window(self.exercise)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        embedded = [batch.per_skills(self.exercise), batch.per_outcome(self.interaction)]
        windows = Windows(batch, state, torch.cat(embedded, 1))
        buckets = Buckets(batch, windows.lengths)
        exercises, interactions = windows.rows.chunk(2, 1)
        interactions = interactions + embedding(buckets.steps, self.position)
        knowledge = self.block(exercises, interactions, buckets)
        return self.prediction(windows.own(knowledge))[:, 0], windows.state
