"""What deep-irt-plus knows about each answer without learning, from csrc/cpu/practice.cpp."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.data.measures import MEASURES
from ktfast.models.base import Sizes, State
from ktfast.models.practice import Answers, Tally
from ktfast.ops.kernels.backends import cpu_kernels

COLUMNS = {"statistics": range(4), "practice": range(4, 16), "repeats": range(16, 21)}
EASINESS = slice(2)  # the columns with the whole easiness, and the item's part of it
TRUST = 2  # the column that rises from 0 to 1 with the item's count of training answers
_STATE = ("tally", "clock", "surprise", "last")


class Context:
    def __init__(self, sizes: Sizes, groups: Sequence[str], rich: bool) -> None:
        self.tally = Tally(sizes, extra=2)
        self.columns = np.concatenate([COLUMNS[name] for name in groups])
        self.measures = [name for name in sizes.measures if rich and not MEASURES[name].before]
        self.after_width = 4 + 2 * len(self.measures)

    def initial_state(self) -> State:
        """`surprise` sums outcome minus expectation, and its variance. `last` is the latest
        question, its outcome, and how many times running it had come before."""
        zeros = {"surprise": np.zeros((1, 2)), "last": np.zeros((1, 3))}
        return self.tally.initial_state() | {
            name: torch.from_numpy(each) for name, each in zeros.items()
        }

    def __call__(
        self,
        answers: Answers,
        items: NDArray,
        folds: NDArray,
        tables: tuple[NDArray, NDArray],
        marks: NDArray,
        measures: Sequence[NDArray],
        state: State,
    ) -> tuple[NDArray, NDArray, State]:
        """The context x from before each answer, the evidence y of the answer, and the state.

        `tables` are as `rasch.fit` gives them, and `folds [L]` says which serves each answer.
        Without items, a question is known by the mean of its skills' `marks`.
        """
        context, evidence, *after = cpu_kernels.describe_practice(
            answers, items, folds, *tables, marks, tuple(state[name].numpy() for name in _STATE)
        )
        if measures:
            sizes = np.log1p(np.fmax(measures, 0)).T[:, :, None] / 2
            sides = answers.correct[:, None, None] == [1, 0]
            by_outcome = (sizes * sides).reshape(len(evidence), -1)
            evidence = np.hstack([evidence, by_outcome], dtype=np.float32)
        after_state = dict(zip(_STATE, map(torch.from_numpy, after), strict=True))
        return context.take(self.columns, 1), evidence, after_state
