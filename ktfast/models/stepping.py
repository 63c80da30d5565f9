"""Runs a model on a single answer."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast import ops
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model, State
from ktfast.models.batch import Batch, to_device
from ktfast.models.memory import MemoryModel
from ktfast.models.plus.model import DeepIrtPlus
from ktfast.models.practice import Answers
from ktfast.nn import HyperMemory

_ZERO, _ONE, _OFFSETS = np.zeros(1, np.int64), np.ones(1, np.int64), np.arange(2)
_ONE_ROW = torch.from_numpy(_ONE)


class Answer(NamedTuple):
    item: int
    skills: tuple[int, ...]
    correct: int
    measures: dict[str, float]


class Stepper:
    """Through `forward`, which works for any model."""

    def __init__(self, model: Model) -> None:
        self.model, self.device = model, model.device

    def batch(self, answer: Answer, position: int) -> Batch:
        measures = {
            name: np.array([value], float if name == "time" else np.float32)
            for name, value in answer.measures.items()
        }
        correct, item = np.array([answer.correct], np.int8), np.array([answer.item], np.int32)
        data = Encoded(
            _OFFSETS, correct, item, np.zeros(1, np.int32), SkillSets.of([answer.skills]), measures
        )
        return Batch(data, _ZERO, _ONE, np.array([position]), self.device)

    def logit(self, state: State, position: int, answer: Answer) -> float:
        return self.model(self.batch(answer, position), state)[0].item()

    def after(self, state: State, position: int, answer: Answer) -> State:
        return self.model(self.batch(answer, position), state)[1]


class MemoryStepper(Stepper):
    """Through the parts of `MemoryModel.forward`, keeping those that depend only on ids."""

    model: MemoryModel

    def __init__(self, model: MemoryModel) -> None:
        super().__init__(model)
        items = 1 if model.item_key is None else len(model.item_key)
        self.item_terms = model.item_terms(torch.arange(items, device=self.device))
        self.tables = lru_cache(maxsize=1 << 14)(self._tables)
        memory = model.memory
        self.scan: Callable[..., tuple[Tensor, Tensor]] = ops.memory_scan
        if isinstance(memory, HyperMemory):
            self.scan = partial(
                ops.hyper_scan,
                parameters=memory.hyper_parameters(),
                rounds=memory.rounds,
                deltas=memory.deltas,
            )

    def _tables(self, skills: tuple[int, ...]) -> tuple[Tensor, Tensor, list[list[Tensor]]]:
        """The attention, the head's term, and the rows to scan for a wrong and a right answer."""
        weights, term, writes = self.model.skill_tables(self.batch(Answer(0, skills, 0, {}), 0))
        return (
            weights,
            term,
            [[weights[None], *(each[:, [right]] for each in writes)] for right in (0, 1)],
        )

    def logit(self, state: State, position: int, answer: Answer) -> float:
        weights, term, _ = self.tables(answer.skills)
        if self.item_terms is not None:
            term = term + self.item_terms[answer.item]
        return self.model.head(self.model.read(state, weights), weights, term).item()

    def after(self, state: State, position: int, answer: Answer) -> State:
        return {
            "memory": self.scan(*self.tables(answer.skills)[2][answer.correct], state["memory"])[1]
        }


class PlusStepper(Stepper):
    """The parts of `DeepIrtPlus.forward`: a prediction needs no write, and an update no head."""

    model: DeepIrtPlus

    def __init__(self, model: DeepIrtPlus) -> None:
        super().__init__(model)
        self.tables = lru_cache(maxsize=1 << 14)(self._tables)

    def _tables(self, skills: tuple[int, ...]) -> tuple[SkillSets, Tensor, tuple[Tensor, ...]]:
        key, values = self.model.skill_tables(self.batch(Answer(0, skills, 0, {}), 0))
        return SkillSets.of([skills]), key, values.unbind(1)

    def _ask(
        self, state: State, position: int, answer: Answer, measures: Sequence[str]
    ) -> tuple[tuple[Tensor, Tensor, Tensor], NDArray, State]:
        """The key, question and context; the answer's own features; and the host's state."""
        model, (skills, key, _) = self.model, self.tables(answer.skills)
        item, correct = np.array([answer.item]), _ONE if answer.correct else _ZERO
        time, *rich = (
            np.array([answer.measures.get(name, np.nan)]) for name in ("time", *measures)
        )
        clock = time if model.context.tally.timed else None
        answers = Answers(_ONE, np.array([position]), correct, skills.members, skills.sizes, clock)
        before, own, after = model.context(
            answers, item, _ZERO, model.tables, model.host_marks, rich, state
        )
        context = to_device(before, self.device)
        return (*model.ask(key, item, context), context), own, after

    def logit(self, state: State, position: int, answer: Answer) -> float:
        asked, *_ = self._ask(state, position, answer, ())
        memory = state["memory"][0]
        return self.model.head(memory if self.model.remembers else 0 * memory, *asked).item()

    def after(self, state: State, position: int, answer: Answer) -> State:
        (_, question, _), own, after = self._ask(
            state, position, answer, self.model.context.measures
        )
        value = self.tables(answer.skills)[2][answer.correct]
        rows = self.model.write(question, value, to_device(own, self.device))
        after["memory"] = ops.memory_scan_packed(*rows, state["memory"], _ONE_ROW)[1]
        return after


def stepper_for(model: Model) -> Stepper:
    if isinstance(model, DeepIrtPlus):
        return PlusStepper(model)
    return MemoryStepper(model) if isinstance(model, MemoryModel) else Stepper(model)
