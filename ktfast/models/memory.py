"""The parameters that the key-value memory models share, and their attention."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.data.skill_sets import SkillSets
from ktfast.models.base import Model, Sizes, id_table
from ktfast.models.batch import Batch, single_answers
from ktfast.models.state import State
from ktfast.nn import HyperMemory, KeyValueMemory
from ktfast.ops.scans import memory_scan_trusting

KEY_SPREAD = 0.3  # wider keys start with sharper attention, but end less accurate


class MemoryModel(Model):
    """A subclass supplies `predict`. Equation numbers are those of Tsutsumi et al. (2024)."""

    has_memory = True
    memory: Any  # a KeyValueMemory, unless a subclass replaces the three methods that use it

    def __init__(self, sizes: Sizes, memory: KeyValueMemory | HyperMemory, key_dim: int) -> None:
        super().__init__()
        self.memory = memory
        self.skill_key = id_table(sizes.skills, key_dim, KEY_SPREAD)
        self.skill_value = id_table(sizes.skills, 2 * memory.dim, 0.1)
        self.item_key = id_table(sizes.items, key_dim) if sizes.items > 1 else None
        self.keys = nn.Linear(key_dim, memory.slots, bias=False)
        nn.init.normal_(self.keys.weight, std=KEY_SPREAD)

    def attention(self, key: Tensor) -> Tensor:
        return self.keys(key).softmax(-1)  # (4)

    def predict(self, batch: Batch, read: Tensor, weights: Tensor) -> Tensor:
        """The logits, for `read [..., L, d]`."""
        raise NotImplementedError

    def initial_state(self) -> State:
        return {"memory": self.memory.initial[None]}

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        weights = batch.per_skills(self.skill_key, self.attention)
        read, memory = self.read_and_write(batch, weights, state["memory"])
        return self.predict(batch, read, weights), {"memory": memory}

    def read_and_write(
        self, batch: Batch, weights: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        erase, add = batch.per_outcome(self.skill_value, self.memory.gates)  # (24, 25)
        return memory_scan_trusting(  # (5, 26, 27)
            "memory_scan_packed", weights, erase, add, memory, batch.counts
        )

    def gates(self, batch: Batch, state: State) -> tuple[Tensor, Tensor]:
        """The erase and add vectors, for one answer of each student."""
        return batch.per_outcome(self.skill_value, self.memory.gates)

    def current(self, state: State) -> Tensor:
        """`[B, N, d]`"""
        return state["memory"]

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        weights = batch.per_skills(self.skill_key, self.attention)
        return {"read": (weights[:, None] @ self.current(state))[:, 0]}

    def probe(
        self, state: State, positions: NDArray, skills: NDArray, times: NDArray | None
    ) -> Tensor:
        """A question needs no write, and so no copy of the memory."""
        count, sets = len(skills), SkillSets.singles(skills)
        questions = single_answers(
            np.zeros(count, np.int32),
            np.arange(count),
            sets,
            self.device,
            coding=self.feature_coding,
        )
        weights = questions.per_skills(self.skill_key, self.attention)
        return self.predict(questions, weights @ self.current(state), weights)
