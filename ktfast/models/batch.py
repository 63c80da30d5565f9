"""A packed batch: stretches of several students' histories, one after another."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from ktfast.arrays import ranges
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded


def to_device(array: NDArray | Tensor, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Batch:
    """B students and L answers. Arrays are on the host; tensors are made on first use.

    Models work out what they can once for each of the batch's K distinct sets of skills and J
    distinct items, and then spread it over the answers with `by_skills` and `by_item`.
    """

    def __init__(
        self,
        data: Encoded,
        starts: NDArray,
        lengths: NDArray,
        positions: NDArray,
        device: torch.device,
    ) -> None:
        self.data, self.device = data, device
        self.lengths = lengths  # [B], each at least 1
        self.positions = positions  # [B]: how many answers each student's state has seen
        self.rows = ranges(starts, lengths)  # [L], in `data`
        self.correct = data.correct[self.rows].astype(np.int64)
        self.item = data.item[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def tensor(self, array: NDArray) -> Tensor:
        return to_device(
            array.astype(np.float32) if array.dtype == np.float64 else array, self.device
        )

    def measure(self, name: str) -> NDArray[np.floating]:
        """`[L]`, NaN where unknown."""
        values = self.data.measures.get(name)
        return np.full(len(self), np.nan) if values is None else values[self.rows]

    @cached_property
    def owner(self) -> NDArray:
        """`[L]`: whose answer each is."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def step(self) -> NDArray:
        """`[L]`: each answer's place in its student's stretch."""
        return ranges(np.zeros_like(self.lengths), self.lengths)

    @cached_property
    def skills(self) -> SkillSets:
        """A set for each answer."""
        return self.data.skill_sets.take(self.data.skill_set[self.rows])

    @cached_property
    def _skills(self) -> tuple[Tensor, Tensor | None, Tensor]:
        """The distinct sets' members, their starts if any has several, and each answer's set."""
        distinct, which = _distinct(self.data.skill_set[self.rows])
        sets = self.data.skill_sets.take(distinct)
        starts = self.tensor(sets.starts) if len(sets.members) > len(distinct) else None
        return self.tensor(sets.members), starts, self.tensor(which)

    @cached_property
    def _items(self) -> tuple[Tensor, Tensor]:
        items, which = _distinct(self.item)
        return self.tensor(items.astype(np.int64)), self.tensor(which)

    @cached_property
    def outcomes(self) -> Tensor:
        """`correct`, as a tensor."""
        return self.tensor(self.correct)

    @property
    def items(self) -> Tensor:
        """`[J]`"""
        return self._items[0]

    def skill_mean(self, table: Tensor) -> Tensor:
        """`[skills, D]` averaged over each distinct set: `[K, D]`."""
        members, starts, _ = self._skills
        if starts is None:
            return embedding(members, table)
        return embedding_bag(members, table, starts, mode="mean")

    def by_skills(self, table: Tensor) -> Tensor:
        """`[K, D]` to `[L, D]`."""
        return embedding(self._skills[2], table)

    def by_skills_and_outcome(self, table: Tensor) -> Tensor:
        """`[K, 2, D]`, for a wrong and a right answer, to `[L, D]`."""
        return embedding(self.outcomes.add(self._skills[2], alpha=2), table.flatten(0, 1))

    def by_item(self, table: Tensor) -> Tensor:
        """`[J, D]` to `[L, D]`."""
        return embedding(self._items[1], table)


def _distinct(ids: NDArray) -> tuple[NDArray, NDArray]:
    return (ids, np.zeros(1, np.int64)) if len(ids) == 1 else np.unique(ids, return_inverse=True)


def single_answers(
    item: NDArray,
    skill_set: NDArray,
    skill_sets: SkillSets,
    device: torch.device,
    positions: NDArray | None = None,
    measures: dict[str, NDArray] | None = None,
) -> Batch:
    """Questions not yet answered, each for a student of its own; by default a new one."""
    rows = np.arange(len(item))
    data = Encoded(
        np.arange(len(item) + 1),
        np.zeros(len(item), np.int8),
        item,
        skill_set,
        skill_sets,
        measures or {},
    )
    return Batch(
        data,
        rows,
        np.ones_like(rows),
        np.zeros_like(rows) if positions is None else positions,
        device,
    )
