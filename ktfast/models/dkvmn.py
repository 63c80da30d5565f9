"""DKVMN (Zhang et al., 2017) and Deep-IRT (Yeung, 2019), numbered as in Tsutsumi et al.

An item's embedding, when there are items, is added to the key that the summary sees.
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.memory import MemoryModel
from ktfast.models.settings import Count
from ktfast.nn import ABILITY_SCALE, KeyValueMemory


class Dkvmn(MemoryModel):
    training_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.007}
    search: ClassVar = {"slots": (10, 20, 50, 100), "dim": (20, 50, 100, 200)}
    has_difficulty = False  # as a last output of `from_key`

    def __init__(
        self,
        sizes: Sizes,
        slots: Count = 50,
        dim: Count = 100,
        key_dim: Count = 50,
        hidden: Count = 50,
    ) -> None:
        super().__init__(sizes, KeyValueMemory(slots, dim), key_dim)
        # (6) is one layer on [read, key]. Its key half is computed once for each distinct id.
        self.from_read = nn.Linear(dim, hidden, bias=False)
        self.from_key = nn.Linear(key_dim, hidden + self.has_difficulty)
        self.output = nn.Linear(hidden, 1)

    def from_item(self, key: Tensor) -> Tensor:
        return nn.functional.linear(key, self.from_key.weight)

    def from_question(self, batch: Batch) -> Tensor:
        """`from_key` of the skills' key plus the item's."""
        of_skills = batch.per_skills(self.skill_key, self.from_key)
        if (item_key := self.item_key) is None:
            return of_skills
        return of_skills + batch.per_item(item_key, self.from_item)

    def summary(self, read: Tensor, question: Tensor) -> Tensor:
        return nn.functional.linear(read, self.from_read.weight).add_(question).tanh_()  # (6)

    def predict(self, batch: Batch, read: Tensor, weights: Tensor) -> Tensor:
        return self.output(self.summary(read, self.from_question(batch))).squeeze(-1)  # (7)


class DeepIrt(Dkvmn):
    has_difficulty = True

    def predict(self, batch: Batch, read: Tensor, weights: Tensor) -> Tensor:
        question, difficulty = self.from_question(batch).tensor_split([-1], 1)
        ability = self.output(self.summary(read, question)).tanh()  # (8)
        return (-difficulty.tanh()).add(ability, alpha=ABILITY_SCALE).squeeze(-1)  # (9, 10)

    def difficulty(self, questions: Batch) -> Tensor:
        return self.from_question(questions)[:, -1].tanh()  # (9)
