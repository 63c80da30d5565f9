"""Students who are followed live: predict, update, rank, save and restore."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ktfast import files
from ktfast.data.log import Log
from ktfast.data.measures import VECTOR_ROW
from ktfast.data.readers.live import spelt
from ktfast.data.skill_sets import SkillSets
from ktfast.errors import KtfastError, warn
from ktfast.inference import mastery, storage, walking
from ktfast.inference.live import Answer, Outlook
from ktfast.inference.trained import Trained
from ktfast.models.batch import single_answers
from ktfast.models.state import State, joined, most_students, select, single

Id = str | int
Skills = Id | list[Id] | tuple[Id, ...] | set[Id]
Features = Mapping[str, Any]


class Student:
    """One student's state. Give an item, skills, or both; an item alone has its usual skills.

    Values are read as the training log's were: with its separators, units, dates and pass mark.
    `Tracer.student` makes one.

    Attributes:
        answers: How many answers the student has given.
        unseen: How many of them named an item or skill that training did not see.

    Example:
        >>> student = tracer.student()
        >>> student.update("item1", correct=True)
        >>> student
        Student(1 answers)
    """

    def __init__(
        self, tracer: Trained, state: State | None = None, answers: int = 0, unseen: int = 0
    ) -> None:
        self.tracer, self.state = tracer, state or tracer.model.initial_state()
        self.answers = answers
        self.unseen = unseen
        self._outlook: Outlook | None = None

    def __repr__(self) -> str:
        return f"Student({self.answers} answers)"

    @property
    def position(self) -> int:
        """The answers behind the state, which restarts if the model has a window."""
        return walking.in_window(self.answers, self.tracer.settings.window)

    def _measures(
        self, measures: dict[str, Any], features: Features | None, answered: bool
    ) -> dict[str, float]:
        """Those that the model was trained with, in its numbers."""
        reader, vocabulary = self.tracer.live_reader, self.tracer.vocabulary
        known = {
            name: reader.measure(name, measures[name])
            for name in vocabulary.measures
            if measures.get(name) is not None
        }
        if features is None and not vocabulary.features.features:
            return known
        given = {} if features is None else dict(features)
        for each in vocabulary.features.features:
            is_known = answered or each.before
            if each.name in given and not is_known:
                raise KtfastError(
                    f"{each.name!r} is known only after the answer; give it to update"
                )
            if each.name in given:
                known[each.name] = reader.feature(each, given.pop(each.name))
            elif is_known:
                warn(f"the feature {each.name!r} was not given, so a typical value stands in")
        if given:
            names = [each.name for each in vocabulary.features.features]
            raise KtfastError(f"the model has no feature {next(iter(given))!r}; it has {names}")
        return known

    def _answer(
        self, item: Id | None, skill: Skills | None, measures: dict[str, float]
    ) -> tuple[Answer, bool]:
        """The answer in the model's numbers, and whether it has an id that training did not see."""
        number, skills, unseen = self.tracer.question(item, skill)
        row = -1
        if self.tracer.coding.vectors is not None:
            row = self.tracer.vector_row(*self.tracer.names(item, skill))
            measures = measures | {VECTOR_ROW: row}
        if unseen:
            used = "the trained stand-in is used" + " with the item's features" * (row >= 0)
            warn(f"training did not see {unseen}, so {used}")
        return Answer(number, skills, measures), bool(unseen)

    def predict(
        self,
        item: Id | None = None,
        skill: Skills | None = None,
        *,
        time: Any = None,
        features: Features | None = None,
    ) -> float:
        """Predicts the student's next answer. The state does not change.

        Args:
            item: The item's id.
            skill: Its skill, or a list of them.
            time: When it is asked: a datetime, or a value such as the training log had.
            features: By name, the features that are known before the answer. None is a missing
                value, and a feature that is left out counts as typical, with a warning.

        Returns:
            The probability of a correct answer.

        Example:
            >>> 0 < tracer.student().predict("item1") < 1
            True
        """
        answer, _ = self._answer(item, skill, self._measures({"time": time}, features, False))
        self._outlook = outlook = self.tracer.live.outlook(self.state, self.position, answer)
        return 0.5 + 0.5 * math.tanh(outlook.logit / 2)

    def update(
        self,
        item: Id | None = None,
        skill: Skills | None = None,
        *,
        correct: bool | float | str,
        time: Any = None,
        response_time: float | timedelta | None = None,
        attempts: float | None = None,
        hints: float | None = None,
        first_action: str | int | None = None,
        features: Features | None = None,
    ) -> None:
        """Takes in an answer. A bool, a datetime and a timedelta mean the same to every model.

        Args:
            item: The item's id.
            skill: Its skill, or a list of them.
            correct: The outcome, or a score such as the training log had.
            time: When it was given.
            response_time: The time taken.
            attempts: The count of attempts.
            hints: The count of hints.
            first_action: "attempt", "hint" or "scaffold".
            features: By name, the features of both kinds: known before the answer, and after it.

        Example:
            >>> student = tracer.student()
            >>> student.update("item1", correct=True, response_time=12.5)
            >>> student.answers
            1
        """
        tracer = self.tracer
        outcome = tracer.live_reader.outcome(correct)
        measures = {
            "time": time,
            "response_time": response_time,
            "attempts": attempts,
            "hints": hints,
            "first_action": first_action,
        }
        answer, unseen = self._answer(item, skill, self._measures(measures, features, True))
        self.state = tracer.live.after(self.state, self.position, answer, outcome, self._outlook)
        self._outlook = None
        self.answers += 1
        self.unseen += unseen
        if self.position == 0:
            self.state = tracer.model.initial_state()

    def rank(
        self,
        candidates: Iterable[Id | tuple[Id, Skills]] | None = None,
        target: float = 0.7,
        *,
        time: Any = None,
        features: Features | None = None,
    ) -> pd.DataFrame:
        """Orders questions by how well they suit the student now.

        Args:
            candidates: Each is an item, or an (item, skills) pair; or a skill, for a model that
                knows no items. The default is all that the model was trained on.
            target: The probability of a correct answer that suits best.
            time: When they would be asked.
            features: As for `predict`, and the same for every candidate.

        Returns:
            The columns item, skill and probability, with the closest to `target` first.

        Example:
            >>> ranked = tracer.student().rank(["item1", "item2"], target=0.8)
            >>> ranked.columns.tolist(), len(ranked)
            (['item', 'skill', 'probability'], 2)
        """
        if not 0 <= target <= 1:
            raise KtfastError(f"target must be from 0 to 1; got {target!r}")
        model, vocabulary = self.tracer.model, self.tracer.vocabulary
        if candidates is None:
            candidates = (vocabulary.items if len(vocabulary.items) else vocabulary.skills).tolist()
        names = [
            self.tracer.names(*each if isinstance(each, tuple) else (each, None))
            for each in candidates
        ]
        questions = [vocabulary.question(*each) for each in names]
        if unseen := [*filter(None, (vocabulary.unseen_in(*each) for each in names))]:
            warn(f"{len(unseen):,} candidates have an id that training did not see, as {unseen[0]}")
        shared, coding = self._measures({"time": time}, features, False), self.tracer.coding
        measures = {name: np.full(len(names), value) for name, value in shared.items()}
        if coding.vectors is not None:
            measures[VECTOR_ROW] = np.array([self.tracer.vector_row(*each) for each in names])
        logits = [torch.zeros(0)]
        for some in mastery.slices(len(questions), most_students(self.state)):
            items, sets = zip(*questions[some], strict=True)
            count = len(items)
            batch = single_answers(
                np.array(items),
                np.arange(count),
                SkillSets.of(sets),
                model.device,
                np.full(count, self.position),
                {name: each[some] for name, each in measures.items()},
                coding,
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
        """Writes the student's state, which `tracer.student(path)` restores.

        Args:
            path: The file. An earlier one there is replaced.

        Example:
            >>> tracer.student().save("student.safetensors")
            >>> tracer.student("student.safetensors")
            Student(0 answers)
        """
        write_states(self.tracer, {"": self}, Path(path))


def _stacked(tracer: Trained, students: list[Student]) -> State:
    if any(
        each.tracer is not tracer and each.tracer.fingerprint != tracer.fingerprint
        for each in students
    ):
        raise KtfastError("a student's state belongs to another model")
    return joined([tracer.model.new_students(0), *(each.state for each in students)])


def advanced(tracer: Trained, log: Log, students: Mapping[str, Student]) -> dict[str, Student]:
    result = {
        spelt(name): Student(each.tracer, each.state, each.answers, each.unseen)
        for name, each in students.items()
    }
    data, names = tracer.vocabulary.encode(log), log.students.tolist()
    unseen = np.add.reduceat(
        np.logical_or(*tracer.vocabulary.unseen(log)).astype(int), log.offsets[:-1]
    )
    everyone = [result.setdefault(name, Student(tracer)) for name in names]
    for group in walking.groups(tracer.model, data.lengths):
        members = [everyone[i] for i in group]
        before = np.array([each.position for each in members])
        steps = walking.walk(
            tracer.model,
            data,
            group,
            tracer.settings.window,
            state=_stacked(tracer, members),
            before=before,
        )
        for active, _, _, state, done in steps:
            for index in np.flatnonzero(done).tolist():
                members[active[index]].state = single(state, index)
    for student, length, count in zip(
        everyone, data.lengths.tolist(), unseen.tolist(), strict=True
    ):
        student.answers += length
        student.unseen += count
    return result


def _as_tensors(state: State) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, each in state.items():
        if isinstance(each, list):
            tensors[f"{name}/sizes"] = torch.tensor([*map(len, each)], dtype=torch.int64)
            each = torch.from_numpy(np.frombuffer(bytearray().join(each), np.uint8))
        tensors[name] = each
    return tensors


def _from_tensors(tensors: dict[str, torch.Tensor], initial: State) -> State:
    state: State = {}
    for name, like in initial.items():
        if isinstance(like, list):
            whole, ends = tensors[name].numpy().data, tensors[f"{name}/sizes"].cumsum(0).tolist()
            state[name] = [bytes(whole[start:end]) for start, end in pairwise([0, *ends])]
        else:
            state[name] = tensors[name].to(like.device)
    return state


def write_states(tracer: Trained, students: Mapping[str, Student], path: Path) -> None:
    files.check_output(path)
    listed = [[spelt(name), each.answers, each.unseen] for name, each in students.items()]
    state = _stacked(tracer, list(students.values()))
    storage.save_tensors(
        path, "student state", _as_tensors(state), {"model": tracer.fingerprint, "students": listed}
    )


def read_states(tracer: Trained, path: Path) -> dict[str, Student]:
    tensors, facts = storage.load_tensors(path, "student state")
    if facts["model"] != tracer.fingerprint:
        raise KtfastError(
            f"{path} was saved by another model; rebuild the states from the students' answers "
            "with tracer.advance(log)"
        )
    state = _from_tensors(tensors, tracer.model.initial_state())
    return {
        name: Student(tracer, single(state, i), *counts)
        for i, (name, *counts) in enumerate(facts["students"])
    }
