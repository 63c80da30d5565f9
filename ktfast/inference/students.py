"""A student who is followed live: predict, update, rank, mastery, save and restore."""

import math
import threading
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ktfast.data.log import shown_times
from ktfast.errors import KtfastError
from ktfast.inference import mastery, serving, state_files, walking
from ktfast.inference.live import Outlook
from ktfast.inference.live_input import Candidates, Features, Id, Skills
from ktfast.inference.progress import Progress
from ktfast.models import asking
from ktfast.models.state import State
from ktfast.ops.kernels.backends import cpu_kernels

_UNPACKING = threading.Lock()


class Student:
    """One student's state. Give an item, skills, or both; an item alone has its usual skills.

    Values are read as the training log's were: with its separators, units, dates and pass mark.
    `Tracer.student` makes one. Threads may share it. Its pickle holds the state without the model,
    which must be open in the process that uses it.

    Attributes:
        answers: How many answers the student has given.
        unseen: How many of them named an item or skill that training did not see.

    Example:
        >>> student = tracer.student()
        >>> student.update("item1", correct=True)
        >>> student
        Student(1 answers)
    """

    # `progress` may wait as `_packed` bytes, and `tracer` as the `_model` that a pickle names.
    __slots__ = ("__weakref__", "_model", "_outlook", "_packed", "lock", "progress", "tracer")

    def __init__(self, tracer: serving.Server, progress: Progress | bytes | None = None) -> None:
        self._begin(None, progress if isinstance(progress, bytes) else None)
        self.tracer = tracer
        if not isinstance(progress, bytes):
            self.progress = progress or Progress(tracer.model.initial_state())

    def _begin(self, model: Any, packed: bytes | None) -> None:
        self._model, self._packed = model, packed
        self.lock = threading.Lock()  # held while `progress` is replaced
        self._outlook: Outlook | None = None

    def __getattr__(self, name: str) -> Any:
        """Python calls it only for an attribute that is not set."""
        if name == "tracer":
            self.tracer = serving.open_model(*self._model)
        elif name == "progress":
            with _UNPACKING:
                if self._packed:
                    self.progress, self._packed = self.tracer.packer.unpack(self._packed), None
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"Student({self.answers} answers)"

    def __copy__(self) -> "Student":
        return Student(self.tracer, self.progress)

    def __deepcopy__(self, _: object) -> "Student":
        return self.__copy__()

    def __getstate__(self) -> tuple[Any, bytes]:
        return self._model or (self.tracer.fingerprint, self.tracer.options), self.to_bytes()

    def __setstate__(self, pickled: tuple[Any, bytes]) -> None:
        self._begin(*pickled)

    @property
    def answers(self) -> int:
        return self.progress.answers

    @property
    def unseen(self) -> int:
        return self.progress.unseen

    @property
    def state(self) -> State:
        return self.progress.state

    def _position(self, answers: int) -> int:
        """The answers behind the state, which restarts if the model has a window."""
        return walking.in_window(answers, self.tracer.settings.window)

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
        tracer, now = self.tracer, self.progress
        answer, _, _ = tracer.questions.one(item, skill, {"time": time}, features, False)
        self._outlook = outlook = tracer.live.outlook(
            now.state, self._position(now.answers), answer
        )
        return 1 / (1 + math.exp(-min(max(outlook.logit, -walking.SUREST), walking.SUREST)))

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
            time: When it was given. One before the latest answer's is refused.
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
        answer, when, unseen = tracer.questions.one(item, skill, measures, features, True)
        with self.lock:
            now = self.progress
            if when < now.last_time:
                raise out_of_order("the answer", when, now, tracer)
            position, window = self._position(now.answers), tracer.settings.window
            state = tracer.live.after(now.state, position, answer, outcome, self._outlook)
            if position + 1 == window and tracer.model.is_cleared_after(window):
                state = tracer.model.initial_state()
            practised = cpu_kernels.note_answer(now.practised, answer.skills, when)
            last_time = now.last_time if math.isnan(when) else when
            self.progress = Progress(
                state, now.answers + 1, now.unseen + unseen, last_time, practised, now.applied
            )
            self._outlook = None

    def rank(
        self,
        candidates: Candidates | None = None,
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
        tracer, now = self.tracer, self.progress
        table, data, rows = tracer.questions.candidates(candidates)
        data, _ = tracer.questions.measured(data, {"time": time}, features, False)
        position = np.array([self._position(now.answers)])
        chances = walking.chances(
            asking.logits(tracer.model, data, rows, now.state, 0 * rows, position)
        )
        order = np.abs(chances - target).argsort(kind="stable")
        return table.take(order).reset_index(drop=True).assign(probability=chances[order])

    def mastery(self, at: Any = None) -> pd.DataFrame:
        """The student's chance of a right first try at a new item of each skill.

        Args:
            at: When, such as `datetime.now(UTC)`; by default the time of their latest answer.
                An earlier time is refused.

        Returns:
            A row for each skill, with the columns of `Tracer.mastery` but for the student.

        Example:
            >>> student = tracer.student()
            >>> student.update(skill="skill1", correct=True)
            >>> student.mastery().set_index("skill").loc["skill1", "answers"].item()
            1
        """
        tracer, now = self.tracer, self.progress
        when = math.nan if at is None else tracer.live_reader.measure("time", at)
        if when < now.last_time:
            raise out_of_order("`at`", when, now, tracer)
        return mastery.of_student(tracer, now, when)

    def recommend(self, count: int = 3, at: Any = None) -> pd.DataFrame:
        """Chooses skills to practise next.

        First come those that the student has practised and not mastered, weakest first. Then come
        those not yet practised, likeliest to go well first. A mastered skill is never chosen.

        Args:
            count: The most skills to choose.
            at: As for `mastery`.

        Returns:
            Those rows of `mastery`, in that order.

        Example:
            >>> student = tracer.student()
            >>> student.update(skill="skill2", correct=False)
            >>> student.recommend(1)["skill"].tolist()
            ['skill2']
        """
        if not (isinstance(count, int | np.integer) and count >= 0):
            raise KtfastError(f"count must be a whole number, 0 or more; got {count!r}")
        return mastery.to_practise(self.mastery(at))[:count].reset_index(drop=True)

    def to_bytes(self) -> bytes:
        """Packs the student's state, for a database. Only the same model can open it.

        Returns:
            Bytes that `tracer.student` takes.

        Example:
            >>> tracer.student(tracer.student().to_bytes())
            Student(0 answers)
        """
        return self._packed or self.tracer.packer.pack(self.progress)

    def save(self, path: str | PathLike) -> None:
        """Writes the student's state, which `tracer.student(path)` restores.

        Args:
            path: The file. An earlier one there is replaced.

        Example:
            >>> tracer.student().save("student.safetensors")
            >>> tracer.student("student.safetensors")
            Student(0 answers)
        """
        state_files.write(self.tracer, [""], [self.to_bytes()], Path(path))


def out_of_order(what: str, when: float, progress: Progress, tracer: serving.Server) -> KtfastError:
    early, late = shown_times(np.array([when, progress.last_time]), tracer.record["reading"])
    return KtfastError(
        f"{what} is from {early}, before the student's latest answer at {late}. A state takes each "
        "answer once and in order; for a late one, rebuild it with tracer.advance(all its answers)"
    )
