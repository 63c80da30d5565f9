"""Two-parameter IRT, and temporal IRT (Wilson et al., 2016).

A Gaussian filter tracks ability, in place of MCMC: after each answer the posterior is replaced by
the normal distribution with its mean and variance, through the probit approximation. Item
parameters take gradient steps on the predictions, with the filter's output held fixed.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.arrays import expit
from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.host import HostModel
from ktfast.models.practice import Practice
from ktfast.models.settings import Amount
from ktfast.models.state import State


def _slope(discrimination: Any, variance: Any) -> Any:
    """Uncertainty about ability flattens the curve, as in (3) of Tsutsumi et al."""
    return discrimination / (1 + math.pi / 8 * discrimination**2 * variance) ** 0.5


class FilteredIrt(HostModel):
    training_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.05,
        "batch_size": 128,
    }
    item_decay = 1e-5

    def __init__(self, sizes: Sizes, by_skill: bool, epsilon: float) -> None:
        super().__init__()
        self.by_skill, self.epsilon = by_skill, epsilon
        # Log discrimination and difficulty: shared, plus the skill's, plus the item's.
        self.shared = nn.Parameter(torch.zeros(2))
        self.skill = id_table(sizes.skills, 2)
        self.item_own = id_table(sizes.items, 2) if sizes.items > 1 else None

    def initial_state(self) -> State:
        """A ledger of means and variances."""
        return {"ability": [b""]}

    def _filter(
        self, practice: Practice, parameters: NDArray, belief: NDArray
    ) -> tuple[NDArray, NDArray]:
        """The belief before and after each pair, from the one carried in; runs go in step."""
        after, correct = np.empty_like(belief), practice.batch.correct[practice.row]
        for at in np.split(
            np.argsort(practice.rank, kind="stable"), np.cumsum(np.bincount(practice.rank))[:-1]
        ):
            if not practice.first[at[0]]:
                belief[at] = after[at - 1]
            (mean, variance), (discrimination, difficulty) = belief[at].T, parameters[at].T
            slope = _slope(discrimination, variance)
            p = expit(slope * (mean - difficulty))
            gain = variance * slope
            after[at, 0] = mean + gain * (correct[at] - p)
            after[at, 1] = variance - gain**2 * p * (1 - p) + self.epsilon
        return belief, after

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        raw = self.shared + batch.per_skills(self.skill)
        if self.item_own is not None:
            raw = raw + batch.per_item(self.item_own)
        practice = Practice(batch, self.by_skill)
        parameters = nn.functional.embedding(
            batch.tensor(practice.row), torch.stack([raw[:, 0].exp(), raw[:, 1]], 1)
        )
        before, after = self._filter(
            practice,
            parameters.detach().cpu().numpy().astype(float),
            practice.recalled(state["ability"], [0.0, 1.0]),
        )
        mean, variance = batch.tensor(before).unbind(1)
        logits = _slope(parameters[:, 0], variance) * (mean - parameters[:, 1])
        ability = practice.stored(state["ability"], after[practice.last])
        return practice.tensor_mean(logits), {"ability": ability}


class Irt(FilteredIrt):
    """One ability for each student, which never changes."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, by_skill=False, epsilon=0.0)


class Tirt(FilteredIrt):
    """An ability for each skill, which takes a step of variance `epsilon` after each answer."""

    search: ClassVar = {"epsilon": (0.01, 0.03, 0.1, 0.3, 1.0), "by_skill": (True, False)}

    def __init__(self, sizes: Sizes, epsilon: Amount = 0.05, by_skill: bool = True) -> None:
        super().__init__(sizes, by_skill, epsilon)
