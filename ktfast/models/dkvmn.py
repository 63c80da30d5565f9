"""DKVMN (Zhang et al., 2017) and Deep-IRT (Yeung, 2019), numbered as in Tsutsumi et al.

An item's embedding, when there are items, is added to the key that the head sees.
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.memory import MemoryModel
from ktfast.nn import ABILITY_SCALE, KeyValueMemory
from ktfast.ops import dense


class Dkvmn(MemoryModel):
    training_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.007}
    search: ClassVar = {"slots": (10, 20, 50, 100), "dim": (20, 50, 100, 200)}
    extra_terms = 0

    def __init__(
        self,
        sizes: Sizes,
        slots: int = 50,
        dim: int = 100,
        key_dim: int = 50,
        hidden: int = 50,
    ) -> None:
        super().__init__(sizes, KeyValueMemory(slots, dim), key_dim)
        # (6) is one layer on [read, key]. Its key half is computed once for each distinct id.
        self.from_read = nn.Linear(dim, hidden, bias=False)
        self.from_key = nn.Linear(key_dim, hidden + self.extra_terms)
        self.output = nn.Linear(hidden, 1)

    def skill_term(self, key: Tensor) -> Tensor:
        return self.from_key(key)

    def item_term(self, key: Tensor) -> Tensor:
        return nn.functional.linear(key, self.from_key.weight)

    def head(self, read: Tensor, weights: Tensor, term: Tensor) -> Tensor:
        summary = dense.linear(read, self.from_read.weight).add_(term).tanh_()  # (6)
        return self.output(summary)[..., 0]  # (7)


class DeepIrt(Dkvmn):
    extra_terms = 1  # the difficulty before its tanh

    def head(self, read: Tensor, weights: Tensor, term: Tensor) -> Tensor:
        ability = super().head(read, weights, term[..., :-1]).tanh()  # (8)
        return ABILITY_SCALE * ability - term[..., -1].tanh()  # (9, 10)

    def difficulty(self, questions: Batch) -> Tensor:
        return self.terms(questions, self.skill_tables(questions))[:, -1].tanh()
