"""Sets of skill numbers, packed, so that one large set costs the others nothing."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import ranges


class SkillSets(NamedTuple):
    """Set k is `members[starts[k] :][: sizes[k]]`, in rising order and never empty."""

    members: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def of(cls, sets: Sequence[Sequence[int]]) -> "SkillSets":
        sizes = np.array([*map(len, sets)], np.int64)
        return cls(np.array([*chain(*sets)], np.int64), sizes.cumsum() - sizes, sizes)

    @classmethod
    def singles(cls, skills: NDArray) -> "SkillSets":
        return cls(skills.astype(np.int64), np.arange(len(skills)), np.ones(len(skills), np.int64))

    @property
    def owners(self) -> NDArray[np.int64]:
        """Each member's set."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def take(self, sets: NDArray) -> "SkillSets":
        if len(self.members) == len(self.sizes):
            return self.singles(self.members[sets])
        sizes = self.sizes[sets]
        return SkillSets(
            self.members[ranges(self.starts[sets], sizes)], sizes.cumsum() - sizes, sizes
        )
