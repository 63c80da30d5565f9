"""Mastery: the chance of a right first try at a new item of a skill, in a later sitting.

It is a logistic regression on the `standing` features of csrc/cpu/named_features.h. Each of them
rises with a right answer, is no higher after a wrong one, and never rises with time alone; and
their weights cannot be negative. So the same holds of mastery, for every history.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.arrays import expit
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.plus import logistic
from ktfast.models.plus.context import Context, Statistics
from ktfast.models.state import State

PENALTY, SKILL_PRECISION = 3.0, 8.0
SAME_SITTING = 0.05  # the importance of an answer soon after another on its skill
# These start with a weight of 1, and the next do not depend on outcomes.
RASCH = ("skill_easiness", "rating_if_practised", "rating_if_new", "skill_steady_rating")
EITHER_SIGN = ("practised", "easiness_if_practised", "intercept")
OF_THE_QUESTION = (*EITHER_SIGN, "skill_easiness", "boost")
TO_FIT = 4  # leading columns, which serve only to fit


class Standing(nn.Module):
    weights: Tensor  # and lastly the intercept; all 0 until they are fitted
    of_skills: Tensor  # [skills]: what each adds to the logit

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.context = Context(sizes, ["standing"], rich=False)
        self.names = [*self.context.names[TO_FIT:], "intercept"]
        self.register_buffer("weights", torch.zeros(len(self.names)))
        self.register_buffer("of_skills", torch.zeros(sizes.skills))

    @property
    def is_fitted(self) -> bool:
        return bool(self.weights.any())

    def fit(self, features: NDArray, correct: NDArray, skill: NDArray) -> None:
        """`skill` is 0 for an answer with several. A model that was fitted goes on from there."""
        new_item = features[:, 0] > 0
        features, correct, skill = features[new_item], correct[new_item], skill[new_item]
        importance = np.where(features[:, 1] > 0, SAME_SITTING, 1).astype(np.float32)
        inputs = logistic.with_ones(features[:, TO_FIT:])
        start = self.weights.cpu().numpy() if self.is_fitted else np.isin(self.names, RASCH)
        least = np.where(np.isin(self.names, EITHER_SIGN), -np.inf, 0)
        asked = np.isin(self.names, OF_THE_QUESTION)

        # Knowing each item keeps the order in which items are set from passing for learning.
        weighted: NDArray = inputs * features[:, 3:4]
        weighted[:, asked] = inputs[:, asked]
        known = np.column_stack([weighted, features[:, 2]])
        start = np.append(start.astype(float), 1)
        weights = logistic.fit(known, correct, start, PENALTY, np.append(least, 0), importance)[:-1]
        # A new item is not known, which flattens the chances.
        unknown = np.column_stack([inputs[:, asked], inputs @ (weights * ~asked)])
        found = logistic.fit(
            unknown,
            correct,
            np.append(weights[asked].astype(float), 1),
            PENALTY,
            np.append(least[asked], 0),
            importance,
        )
        weights *= found[-1]
        weights[asked] = found[:-1]

        old, count = self.of_skills.cpu().numpy(), len(self.of_skills)
        p = expit(inputs @ weights + old[skill])
        slope = np.bincount(skill, importance * (correct - p), count)
        curvature = np.bincount(skill, importance * p * (1 - p), count)
        of_skills = old + slope / (curvature + SKILL_PRECISION) * (np.arange(count) > 0)
        self.weights.copy_(torch.from_numpy(weights))
        self.of_skills.copy_(torch.from_numpy(of_skills))

    def forward(
        self, questions: Batch, statistics: Statistics, state: State, askers: NDArray
    ) -> Tensor:
        """The logits, on the host."""
        features = self.context.ask(questions, statistics, state, askers)[:, TO_FIT:]
        weights, (members, starts, sizes) = self.weights.cpu().numpy(), questions.skills
        own = np.add.reduceat(self.of_skills.cpu().numpy()[members], starts) / sizes.astype(
            np.float32
        )
        return torch.from_numpy(features @ weights[:-1] + weights[-1] + own)
