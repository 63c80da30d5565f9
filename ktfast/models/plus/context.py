"""What deep-irt-plus knows of each answer without learning: see csrc/cpu/named_features.h."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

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
def _describer(switches: tuple[bool, ...], measures: tuple[str, ...]) -> Any:
    """Kept here, as a model must be open to copying and pickling."""
    return cpu_kernels.Describer(switches, measures)


class Context:
    def __init__(self, sizes: Sizes, groups: Collection[str], rich: bool) -> None:
        self.timed = "time" in sizes.measures
        self.measures = [name for name in sizes.measures if rich and not MEASURES[name].before]
        has = self.timed, sizes.items > 1, "response_time" in self.measures
        self.kind = (*(name in groups for name in GROUPS), *has), tuple(self.measures)
        self.names: list[str] = _describer(*self.kind).context_names
        self.evidence_names: list[str] = _describer(*self.kind).evidence_names

    def initial_state(self) -> State:
        """A `Student` and a ledger of `Record`s, as in csrc/cpu/records.h."""
        return {"student": [b""], "ledger": [b""]}

    def walk(
        self, batch: Batch, statistics: Statistics, state: State
    ) -> tuple[NDArray, NDArray, State]:
        """The context x from before each answer, the evidence y of the answer, and the state."""
        context, evidence, student, ledger = _describer(*self.kind).walk(
            Answers.of(batch, self.timed),
            statistics,
            [*map(batch.measure, self.measures)],
            state["student"],
            state["ledger"],
        )
        return context, evidence, {"student": student, "ledger": ledger}

    def ask(
        self, questions: Batch, statistics: Statistics, state: State, askers: NDArray
    ) -> NDArray:
        """The context x of each question, for the student that `askers` numbers."""
        answers = Answers.of(questions, self.timed)
        return _describer(*self.kind).ask(
            answers, statistics, askers, state["student"], state["ledger"]
        )
