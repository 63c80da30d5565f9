"""Performance factors analysis (Pavlik, Cen and Koedinger, 2009)."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ktfast.arrays import run_heads, run_starts
from ktfast.models.base import Sizes, id_table
from ktfast.models.practice import Past, Practice
from ktfast.models.regression import Regression, Term, skill_terms
from ktfast.models.settings import Amount
from ktfast.models.state import State


def performance_factors(practice: Practice, past: Past, seen: NDArray) -> NDArray:
    """`[E, 3]`: one, and the log counts of earlier failures and successes on the skill."""
    # The first pair of each skill and bundle has none of the bundle in its past.
    first = run_heads(run_starts(practice.cell, seen[practice.row]))
    counts: NDArray = np.log1p(past.outcomes[first])
    return np.column_stack([np.ones(len(first)), counts])


class Pfa(Regression):
    """Each skill's weights are a penalised departure from shared ones, which unseen skills get."""

    training_defaults: ClassVar[dict[str, Any]] = {"items": False, "epochs": 0}
    search: ClassVar = {"penalty": (0.3, 1.0, 3.0, 10.0, 30.0)}

    def __init__(self, sizes: Sizes, penalty: Amount = 3.0) -> None:
        super().__init__(sizes, penalty)
        self.shared = nn.Parameter(torch.zeros(3))
        self.skill = id_table(sizes.skills, 3)

    def terms(self, practice: Practice, state: State, seen: NDArray) -> tuple[list[Term], State]:
        past, state = self.tally(practice, state)
        factors = performance_factors(practice, past, seen)
        return skill_terms(self.shared, self.skill, factors, practice), state
