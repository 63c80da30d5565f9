"""Runs any model's `forward` on a single answer, in as few operations as it can.

A question is put to two copies of the student, who answer wrong and right. That gives the
prediction, and the state for either outcome, so the update that follows needs no second run. A
model whose `online` has a quicker way takes that instead.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.data.coding import Coding
from ktfast.data.measures import dtype_of
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model
from ktfast.models.batch import Batch, spread
from ktfast.models.state import State, joined, single

EITHER = (0, 1)
MOST_REMEMBERED = 1 << 16
ITEM_BLOCK = 256


class Answer(NamedTuple):
    item: int
    skills: tuple[int, ...]
    measures: dict[str, float]


@lru_cache
def _constants(outcomes: tuple[int, ...], device: torch.device) -> dict[str, Any]:
    """The attributes of a batch that depend on its outcomes alone."""
    rows, correct = np.arange(len(outcomes)), np.array(outcomes)
    arrays = {"rows": rows, "owner": rows, "step": 0 * rows, "correct": correct}
    tensors = {
        "outcomes": torch.tensor(outcomes, device=device),
        "counts": torch.ones(len(rows), dtype=torch.int64, device="cpu"),
    }
    return arrays | tensors | {"lengths": np.ones_like(rows), "device": device}


@lru_cache(MOST_REMEMBERED)
def _skill_sets(skills: tuple[int, ...], count: int) -> SkillSets:
    return SkillSets.of([skills] * count)


class _Question(Batch):
    """One answer with each of some outcomes, each for a student of its own.

    What a model works out for each skill or item is remembered, as its weights no longer change.
    """

    def __init__(
        self, live: "Live", answer: Answer, outcomes: tuple[int, ...], position: int
    ) -> None:
        vars(self).update(_constants(outcomes, live.device))
        self.remembered, self.answer, self.cases = live.remembered, answer, outcomes
        self.position, self.coding = position, live.coding
        self.item = np.array([answer.item] * len(outcomes), np.int32)
        self.skills = _skill_sets(answer.skills, len(outcomes))
        self.asked: set[str] | None = set()  # the measures that the model read; None for any

    @property
    def positions(self) -> NDArray:  # type: ignore[override]
        return np.array([self.position] * len(self.cases))

    @property
    def skill_set(self) -> NDArray:
        return self.step

    @property
    def skill_sets(self) -> SkillSets:
        return self.skills

    @cached_property
    def data(self) -> Encoded:  # type: ignore[override]
        measures = {name: self.measure(name) for name in self.answer.measures}
        self.asked, offsets = None, np.arange(len(self) + 1)
        correct = self.correct.astype(np.int8)
        return Encoded(
            offsets,
            correct,
            self.item,
            self.skill_set,
            self.skill_sets,
            measures,
            coding=self.coding,
        )

    def _given(self, name: str) -> NDArray | None:
        if self.asked is not None:
            self.asked.add(name)
        value = self.answer.measures.get(name)
        return None if value is None else np.array([value] * len(self), dtype_of(name))

    def _recalled(self, key: tuple[Any, ...], work_out: Callable[..., Any], *arguments: Any) -> Any:
        result, tensors, versions, _ = self.remembered.get(key, (None, (), None, None))
        if [each._version for each in tensors] != versions:  # new, or since changed in place
            if len(self.remembered) >= MOST_REMEMBERED:
                self.remembered.clear()
            result = work_out(*arguments)
            tensors = result if isinstance(result, tuple) else (result,)
            # Keeping the tables keeps any other from taking their ids.
            tables = [each for each in arguments if isinstance(each, Tensor)]
            self.remembered[key] = result, tensors, [each._version for each in tensors], tables
        return result

    def per_skills(self, table: Tensor, then: Any = None) -> Any:
        key = "skills", self.answer.skills, self.cases, id(table), then
        return self._recalled(key, _versioned, self._skill_rows, table, False, then)

    def per_outcome(self, table: Tensor, then: Any = None) -> Any:
        key = "outcome", self.answer.skills, self.cases, id(table), then
        return self._recalled(key, _versioned, self._skill_rows, table, True, then)

    def per_item(self, table: Tensor, then: Any = None) -> Any:
        key = "item", self.answer.item, self.cases, id(table), then
        return self._recalled(key, self._from_block, table, then)

    def once(self, work_out: Callable[[], Any]) -> Any:
        return self._recalled((work_out,), _versioned, work_out)

    def _skill_rows(self, table: Tensor, halves: bool, then: Any) -> Any:
        """The mean of the skills' rows, for each outcome: whole, or that outcome's half."""
        skills = self.answer.skills
        mean = table[skills[0]] if len(skills) == 1 else table[[*skills]].mean(0)
        parts = mean.chunk(2) if halves else (mean, mean)
        rows = torch.stack([parts[each] for each in self.cases])
        return rows if then is None else then(rows)

    def _from_block(self, table: Tensor, then: Any) -> Any:
        """`then` takes hardly longer for a block of items than for one."""
        block, row = divmod(self.answer.item, ITEM_BLOCK)
        key = "items", block, self.cases, id(table), then
        found = self._recalled(key, _versioned, self._block_rows, table, block, then)
        return tuple(each[row] for each in found) if isinstance(found, tuple) else found[row]

    def _block_rows(self, table: Tensor, block: int, then: Any) -> Any:
        """`[items, outcomes, D]`"""
        rows = table[block * ITEM_BLOCK : (block + 1) * ITEM_BLOCK].clone()
        which = torch.arange(len(rows), device=self.device)[:, None].repeat(1, len(self))
        return spread(which, rows, then)


def _versioned(work_out: Callable[..., Any], *arguments: Any) -> Any:
    """Inference mode would make tensors without the versions that show a change in place."""
    with torch.inference_mode(False), torch.no_grad():
        return work_out(*arguments)


class Outlook(NamedTuple):
    """What a prediction leaves for the update."""

    logit: float
    before: State
    answer: Answer
    asked: set[str] | None
    after: State  # of a student who was wrong, and one who was right; or from `SingleSteps.logit`

    def holds_for(self, state: State, answer: Answer) -> bool:
        if self.before is not state or self.answer[:2] != answer[:2]:
            return False
        then, now = self.answer.measures, answer.measures
        return then == now or (
            self.asked is not None and all(then.get(name) == now.get(name) for name in self.asked)
        )


class Live:
    def __init__(self, model: Model, coding: Coding) -> None:
        self.model, self.device, self.coding = model, model.device, coding
        self.steps = model.online()
        self.remembered: dict[Any, Any] = {}

    def outlook(self, state: State, position: int, answer: Answer) -> Outlook:
        if self.steps:
            question = _Question(self, answer, (0,), position)
            logit, known = self.steps.logit(question, state)
            return Outlook(logit, state, answer, question.asked, known)
        question = _Question(self, answer, EITHER, position)
        with torch.inference_mode():
            logits, after = self.model.forward(question, joined([state, state]))
        return Outlook(logits.tolist()[0], state, answer, question.asked, after)

    def after(
        self, state: State, position: int, answer: Answer, correct: int, outlook: Outlook | None
    ) -> State:
        known = outlook.after if outlook and outlook.holds_for(state, answer) else None
        if self.steps:
            return self.steps.after(_Question(self, answer, (correct,), position), state, known)
        if known is not None:
            return single(known, correct)
        return self.model.forward(_Question(self, answer, (correct,), position), state)[1]
