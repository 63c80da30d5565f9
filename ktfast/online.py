"""Students who are followed live: predict, update, rank, save and restore."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from ktfast import interpret, storage
from ktfast.data import times, values
from ktfast.data.log import SKILL_JOINER, Log
from ktfast.errors import KtfastError
from ktfast.models.base import State, select
from ktfast.models.batch import single_answers
from ktfast.models.stepping import Answer
from ktfast.training import inference

if TYPE_CHECKING:
    from ktfast.tracer import Tracer

Id = str | int
Skills = Id | list[Id] | tuple[Id, ...] | set[Id]


def _text(name: Any) -> str:
    """An id as the reader would spell it; "" when it is missing."""
    if isinstance(name, str):
        return name.strip()
    if isinstance(name, (list, tuple, set, np.ndarray)):
        return SKILL_JOINER.join(map(_text, name))
    if pd.isna(name):
        return ""
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def _measure(name: str, value: Any) -> float:
    try:
        if name == "time" and not isinstance(value, Real):
            return math.nan if pd.isna(value) else pd.Timestamp(value).timestamp()
        number = float(values.ACTIONS.get(value, value) if name == "first_action" else value)
    except (TypeError, ValueError) as error:
        raise KtfastError(f"cannot read {name}={value!r}: {error}") from None
    if math.isinf(number):
        raise KtfastError(f"{name} must be finite; got {value!r}")
    if name == "time":
        return float(times.from_numbers(np.array(number)))
    return number if number >= 0 else math.nan


class Student:
    """One student's state. Give an item, skills, or both; an item alone has its usual skills."""

    def __init__(
        self, tracer: "Tracer", state: State | None = None, answers: int = 0, unseen: int = 0
    ) -> None:
        self.tracer, self.state = tracer, state or tracer.model.initial_state()
        self.answers = answers
        self.unseen = unseen  # how many of them named an item or skill that training did not see

    def __repr__(self) -> str:
        return f"Student({self.answers} answers)"

    @property
    def position(self) -> int:
        """The answers behind the state, which restarts if the model has a window."""
        return inference.in_window(self.answers, self.tracer.settings.window)

    def _answer(
        self, item: Id | None, skill: Skills | None, correct: int, **measures: Any
    ) -> Answer:
        vocabulary = self.tracer.vocabulary
        known = {
            name: _measure(name, measures[name])
            for name in vocabulary.measures
            if measures.get(name) is not None
        }
        return Answer(*vocabulary.question(_text(item), _text(skill)), correct, known)

    def predict(
        self, item: Id | None = None, skill: Skills | None = None, *, time: Any = None
    ) -> float:
        """The probability of a correct answer. The state does not change."""
        logit = self.tracer.stepper.logit(
            self.state, self.position, self._answer(item, skill, 0, time=time)
        )
        return 0.5 + 0.5 * math.tanh(logit / 2)

    def update(
        self,
        item: Id | None = None,
        skill: Skills | None = None,
        *,
        correct: bool | int,
        time: Any = None,
        response_time: float | None = None,
        attempts: float | None = None,
        hints: float | None = None,
        first_action: str | int | None = None,
    ) -> None:
        """Takes in an answer. `time` is a datetime or Unix time; `response_time` is in seconds."""
        if correct not in (0, 1):
            raise KtfastError(f"correct must be 0, 1, False or True; got {correct!r}")
        answer = self._answer(
            item,
            skill,
            int(correct),
            time=time,
            response_time=response_time,
            attempts=attempts,
            hints=hints,
            first_action=first_action,
        )
        tracer = self.tracer
        self.state = tracer.stepper.after(self.state, self.position, answer)
        self.answers += 1
        self.unseen += tracer.vocabulary.is_unseen(_text(item), _text(skill))
        if self.position == 0:
            self.state = tracer.model.initial_state()

    def rank(
        self,
        candidates: Iterable[Id | tuple[Id, Skills]] | None = None,
        target: float = 0.7,
        *,
        time: Any = None,
    ) -> pd.DataFrame:
        """Item, skill and probability, with the probability closest to `target` first.

        A candidate is an item, or an (item, skills) pair; or a skill, for a model that knows no
        items. The default is all that the model knows.
        """
        if not 0 <= target <= 1:
            raise KtfastError(f"target must be from 0 to 1; got {target!r}")
        model, vocabulary = self.tracer.model, self.tracer.vocabulary
        are_items = vocabulary.by_item or len(vocabulary.items) > 0
        if candidates is None:
            candidates = (vocabulary.items if len(vocabulary.items) else vocabulary.skills).tolist()
        pairs = [
            each if isinstance(each, tuple) else (each, None) if are_items else (None, each)
            for each in candidates
        ]
        names = [(_text(item), _text(skill)) for item, skill in pairs]
        questions = [vocabulary.question(*each) for each in names]
        logits = [torch.zeros(0)]
        for some in interpret.slices(len(questions), inference.most_students(model)):
            items, sets = zip(*questions[some], strict=True)
            count = len(items)
            measures = {} if time is None else {"time": np.full(count, _measure("time", time))}
            batch = single_answers(
                np.array(items),
                np.arange(count),
                vocabulary.padded(sets),
                model.device,
                np.full(count, self.position),
                measures,
            )
            logits.append(model(batch, select(self.state, np.zeros(count, np.int64)))[0].cpu())
        frame = pd.DataFrame(
            [
                (item or None, skill or vocabulary.usual_skills(item) or None)
                for item, skill in names
            ],
            columns=["item", "skill"],
        )
        frame["probability"] = torch.cat(logits).sigmoid().numpy()
        return frame.sort_values(
            "probability", key=lambda p: (p - target).abs(), kind="stable", ignore_index=True
        )

    def save(self, path: str | PathLike) -> None:
        """`tracer.student(path)` restores it. An earlier file at `path` is replaced."""
        save(self.tracer, {"": self}, Path(path))


def _stacked(tracer: "Tracer", students: list[Student]) -> State:
    if any(
        each.tracer is not tracer and each.tracer.fingerprint != tracer.fingerprint
        for each in students
    ):
        raise KtfastError("a student's state belongs to another model")
    return {
        name: torch.cat([like[:0], *(each.state[name].to(like.device) for each in students)])
        for name, like in tracer.model.initial_state().items()
    }


def _row(state: State, index: int) -> State:
    return {name: each[index : index + 1].clone() for name, each in state.items()}


def advance(tracer: "Tracer", log: Log, students: Mapping[str, Student]) -> dict[str, Student]:
    result = {
        _text(name): Student(each.tracer, each.state, each.answers, each.unseen)
        for name, each in students.items()
    }
    data, names = tracer.vocabulary.encode(log), log.students.tolist()
    unseen = np.add.reduceat(
        np.logical_or(*tracer.vocabulary.unseen(log)).astype(int), log.offsets[:-1]
    )
    everyone = [result.setdefault(name, Student(tracer)) for name in names]
    for group in inference.groups(tracer.model, data.lengths):
        members = [everyone[i] for i in group]
        before = np.array([each.position for each in members])
        steps = inference.walk(
            tracer.model,
            data,
            group,
            tracer.settings.window,
            state=_stacked(tracer, members),
            before=before,
        )
        for active, _, _, state, done in steps:
            for index in np.flatnonzero(done).tolist():
                members[active[index]].state = _row(state, index)
    for student, length, count in zip(
        everyone, data.lengths.tolist(), unseen.tolist(), strict=True
    ):
        student.answers += length
        student.unseen += count
    return result


def save(tracer: "Tracer", students: Mapping[str, Student], path: Path) -> None:
    listed = [[_text(name), each.answers, each.unseen] for name, each in students.items()]
    state = _stacked(tracer, list(students.values()))
    storage.save_tensors(
        path, "student state", state, {"model": tracer.fingerprint, "students": listed}
    )


def load(tracer: "Tracer", path: Path) -> dict[str, Student]:
    tensors, facts = storage.load_tensors(path, "student state")
    if facts["model"] != tracer.fingerprint:
        raise KtfastError(
            f"{path} was saved by another model; rebuild the states from the students' answers "
            "with tracer.advance(log)"
        )
    state = {
        name: tensors[name].to(like.device) for name, like in tracer.model.initial_state().items()
    }
    return {
        name: Student(tracer, _row(state, i), *counts)
        for i, (name, *counts) in enumerate(facts["students"])
    }
