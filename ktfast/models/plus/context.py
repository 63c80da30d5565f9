"""What deep-irt-plus knows of each answer without learning: see csrc/cpu/named_features.h."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktfast.data.measures import MEASURES
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.practice import Answers
from ktfast.models.state import State
from ktfast.ops.kernels.backends import cpu_kernels

GROUPS = ("statistics", "practice", "repeats", "history", "standing")
EASINESS = slice(2)  # the columns with the whole easiness, and the item's part of it
TRUST = 2  # the column that rises from 0 to 1 with the item's count of training answers


class Statistics(NamedTuple):
    """What the training students say of the questions in a batch."""

    items: NDArray  # [L]
    folds: NDArray  # [L]: which of the tables serves each answer
    of_skills: NDArray  # as `rasch.fit` gives them
    of_items: NDArray
    marks: NDArray  # [skills]: without items, a question is known by the mean of its skills'


@lru_cache
def _describer(switches: tuple[bool, ...]) -> Any:
    """Kept here, as a model must be open to copying and pickling."""
    return cpu_kernels.Describer(switches)


class Context:
    def __init__(self, sizes: Sizes, groups: Collection[str], rich: bool) -> None:
        self.timed = "time" in sizes.measures
        self.measures = [name for name in sizes.measures if rich and not MEASURES[name].before]
        self.responses = "response_time" in self.measures
        has = self.timed, sizes.items > 1, self.responses
        self.switches = (*(name in groups for name in GROUPS), *has)
        self.names: list[str] = _describer(self.switches).context_names
        self.evidence_names: list[str] = _describer(self.switches).evidence_names + [
            f"{name}_if_{outcome}" for name in self.measures for outcome in ("right", "wrong")
        ]

    def initial_state(self) -> State:
        """A `Student` and a ledger of `Record`s, as in csrc/cpu/records.h."""
        return {"student": [b""], "ledger": [b""]}

    def walk(
        self, batch: Batch, statistics: Statistics, state: State
    ) -> tuple[NDArray, NDArray, State]:
        """The context x from before each answer, the evidence y of the answer, and the state."""
        measures = {name: batch.measure(name) for name in self.measures}
        context, evidence, student, ledger = _describer(self.switches).walk(
            Answers.of(batch, self.timed),
            statistics,
            measures.get("response_time", batch.correct),
            state["student"],
            state["ledger"],
        )
        if measures:
            sizes = np.log1p(np.fmax([*measures.values()], 0)).T[:, :, None] / 2
            sides = batch.correct[:, None, None] == [1, 0]
            by_outcome = (sizes * sides).reshape(len(evidence), -1)
            evidence = np.hstack([evidence, by_outcome], dtype=np.float32)
        return context, evidence, {"student": student, "ledger": ledger}

    def ask(
        self, questions: Batch, statistics: Statistics, state: State, askers: NDArray
    ) -> NDArray:
        """The context x of each question, for the student that `askers` numbers."""
        answers = Answers.of(questions, self.timed)
        return _describer(self.switches).ask(
            answers, statistics, askers, state["student"], state["ledger"]
        )
