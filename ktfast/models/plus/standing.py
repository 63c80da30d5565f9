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
from ktfast.models.plus import logistic
from ktfast.models.plus.context import Context

PENALTY, SKILL_PRECISION = 3.0, 8.0
SAME_SITTING = 0.1  # the importance of an answer soon after another on its skill
RASCH = ("skill_easiness", "steady_rating", "skill_steady_rating")  # start with a weight of 1
EITHER_SIGN = ("practised",)
TO_FIT = 2  # leading columns, which choose the answers to fit on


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
        start = self.weights.cpu().numpy() if self.is_fitted else np.isin(self.names, RASCH) * 1.0
        least = np.where(np.isin(self.names, [*EITHER_SIGN, "intercept"]), -np.inf, 0)
        weights = logistic.fit(inputs, correct, start, PENALTY, least, importance)

        old, count = self.of_skills.cpu().numpy(), len(self.of_skills)
        p = expit(inputs @ weights + old[skill])
        slope = np.bincount(skill, importance * (correct - p), count)
        curvature = np.bincount(skill, importance * p * (1 - p), count)
        of_skills = old + slope / (curvature + SKILL_PRECISION) * (np.arange(count) > 0)
        self.weights.copy_(torch.from_numpy(weights))
        self.of_skills.copy_(torch.from_numpy(of_skills))

    def forward(self, features: NDArray, skill: NDArray) -> NDArray:
        weights = self.weights.cpu().numpy()
        own = self.of_skills.cpu().numpy()[skill]
        return features[:, TO_FIT:] @ weights[:-1] + weights[-1] + own
