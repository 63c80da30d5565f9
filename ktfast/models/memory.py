"""The part that the key-value memory models share: attention, the write, and the read."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast import ops
from ktfast.data.skill_sets import SkillSets
from ktfast.models.base import Model, Sizes, State, id_table
from ktfast.models.batch import Batch, single_answers
from ktfast.nn import HyperMemory, KeyValueMemory

KEY_SPREAD = 0.3  # wider keys start with sharper attention, but end less accurate


class SkillTables(NamedTuple):
    """All that depends only on an answer's skills and outcome, for K sets of skills."""

    weights: Tensor  # [K, N]
    term: Tensor  # [K, ...]: the skills' share of what the head knows of the question
    writes: tuple[Tensor, ...]  # each [K, 2, d]: the value, or the erase and add gates


class MemoryModel(Model):
    """A subclass supplies the head, and the terms that it takes from the skills and the item."""

    has_memory = True

    def __init__(self, sizes: Sizes, memory: KeyValueMemory | HyperMemory, key_dim: int) -> None:
        super().__init__()
        self.memory = memory
        self.skill_key = id_table(sizes.skills, key_dim, KEY_SPREAD)
        self.skill_value = id_table(sizes.skills, 2 * memory.dim, 0.1)
        self.item_key = id_table(sizes.items, key_dim) if sizes.items > 1 else None
        self.keys = nn.Linear(key_dim, memory.slots, bias=False)
        nn.init.normal_(self.keys.weight, std=KEY_SPREAD)

    def skill_term(self, key: Tensor) -> Tensor:
        raise NotImplementedError

    def item_term(self, key: Tensor) -> Tensor:
        raise NotImplementedError

    def head(self, read: Tensor, weights: Tensor, term: Tensor) -> Tensor:
        """The logit, given the sum of the two terms."""
        raise NotImplementedError

    def initial_state(self) -> State:
        memory = self.memory.initial[None]
        if isinstance(self.memory, HyperMemory):
            memory = ops.reference.with_lags(memory, self.memory.lags)
        return {"memory": memory}

    def skill_tables(self, batch: Batch) -> SkillTables:
        key = batch.skill_mean(self.skill_key)
        values = batch.skill_mean(self.skill_value).unflatten(1, (2, -1))
        writes = self.memory.gates(values) if isinstance(self.memory, KeyValueMemory) else (values,)
        return SkillTables(self.keys(key).softmax(-1), self.skill_term(key), writes)  # (4)

    def item_terms(self, items: Tensor) -> Tensor | None:
        return (
            None
            if self.item_key is None
            else self.item_term(nn.functional.embedding(items, self.item_key))
        )

    def terms(self, batch: Batch, tables: SkillTables) -> Tensor:
        term, items = batch.by_skills(tables.term), self.item_terms(batch.items)
        return term if items is None else term + batch.by_item(items)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        tables, lengths = self.skill_tables(batch), torch.from_numpy(batch.lengths)
        weights = batch.by_skills(tables.weights)
        writes = [batch.by_skills_and_outcome(each) for each in tables.writes]
        if isinstance(self.memory, KeyValueMemory):
            reads, memory = ops.memory_scan_packed(
                weights, writes[0], writes[1], state["memory"], lengths
            )
        else:
            reads, memory = self.memory(weights, writes[0], state["memory"], lengths)
        return self.head(reads, weights, self.terms(batch, tables)), {"memory": memory}

    def read(self, state: State, weights: Tensor) -> Tensor:
        """`[B, K, d]` for `weights [K, N]`, with no write."""
        memory = state["memory"]
        return weights @ (memory if memory.ndim == 3 else memory[:, 0])

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        weights = batch.by_skills(self.skill_tables(batch).weights)
        return {"read": self.read(state, weights[:, None])[:, 0]}

    def probe(self, state: State, positions: NDArray, skills: NDArray) -> Tensor:
        count = len(skills)
        questions = single_answers(
            np.zeros(count, np.int32), np.arange(count), SkillSets.singles(skills), self.device
        )
        tables = self.skill_tables(questions)
        return self.head(
            self.read(state, tables.weights), tables.weights, self.terms(questions, tables)
        )
