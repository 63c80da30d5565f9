"""The calls that users make on a trained model."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ktfast import files
from ktfast.data.options import checked, spell_out
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError, warn
from ktfast.inference import cohorts, devices, difficulty, mastery, migrations, state_files, storage
from ktfast.inference.live_input import Features
from ktfast.inference.serving import Server
from ktfast.inference.students import Student
from ktfast.inference.trained import Data, build_model
from ktfast.models import ModelSpec, saved_class
from ktfast.models.settings import Settings

SAVE_WAIT = 20  # seconds, for another save into the same folder
_STUDENTS = "training_students"  # saved beside the weights


class Tracer(Server):
    """A trained model, as `fit` and `load` return it.

    Attributes:
        model: The `Model`, in evaluation mode.
        settings: The `Settings` that it was trained with.
        record: Its protocol, reading, data, validation metrics and history.
    """

    def __repr__(self) -> str:
        return f"Tracer({self.settings.model!r}, validation AUC {self.record['metrics']['auc']})"

    @spell_out
    def with_options(self, **options: Any) -> "Tracer":
        """The same model, reading logs and live answers in another way.

        An option that is given replaces the one that the model saved.

        Args:
            **options: Those of `ReadOptions`.

        Returns:
            A tracer that shares this one's weights.

        Example:
            >>> scored = tracer.with_options(pass_mark=50)
            >>> scored.student().update("item1", correct=80)
        """
        checked(options)
        other = copy.copy(self)
        other.options = self.options | options
        return other

    def mastery(
        self,
        data: Data,
        after_each: bool = False,
        students: Sequence[str] | None = None,
        skills: Sequence[str] | None = None,
        *,
        at: Any = None,
    ) -> pd.DataFrame:
        """Each student's chance of a right first try at a new item of each skill.

        The question comes at least half an hour after their last answer, clear of its boost.

        Args:
            data: A log, a DataFrame, a path, or a list of paths.
            after_each: Whether to give it after every answer, as it stood then.
            students: The ids to keep; by default all.
            skills: The same for skills.
            at: When, for everyone: a datetime, or a value such as the log has. By default it is
                the log's last time. Later answers are left out, and so are students with no other.

        Returns:
            The columns student, skill, ability, probability, answers (on that skill), last_time
            (of those) and mastered, which is a probability of 0.8 or more after 3 answers or more.
            `after_each` adds `answer`, which counts from 1.

        Example:
            >>> list(tracer.mastery(answers))
            ['student', 'skill', 'ability', 'probability', 'answers', 'last_time', 'mastered']
        """
        return mastery.mastery(self, self._read_to_use(data), after_each, students, skills, at)

    def difficulty(self) -> pd.DataFrame:
        """How hard each skill and item is, on the scale of logits.

        Returns:
            The columns kind, item, skill and difficulty. An item's difficulty includes that of its
            usual skills.

        Example:
            >>> sorted(set(tracer.difficulty()["kind"]))
            ['item', 'skill']
        """
        return difficulty.difficulty(self)

    def report(
        self,
        data: Data,
        path: str | os.PathLike,
        students: Sequence[str] | None = None,
        *,
        at: Any = None,
    ) -> None:
        """Writes one self-contained HTML page for a teacher: who needs help, and with what.

        Args:
            data: A log, a DataFrame, a path, or a list of paths.
            path: The file to write.
            students: The ids to chart; by default the three most in need. The page has everyone's
                results in any case.
            at: As for `mastery`.

        Example:
            >>> tracer.report(answers, "report.html", students=[answers["student"][0]])
        """
        from ktfast.inference import report  # matplotlib is slow to import

        log = self._read_to_use(data)
        files.check_output(Path(path), log.provenance.paths)
        report.write(self, log, Path(path), students, at)

    def student(
        self, path: str | os.PathLike | bytes | bytearray | memoryview | None = None
    ) -> Student:
        """A student to follow live.

        Args:
            path: What `Student.to_bytes` gave, or a file that `Student.save` wrote. Without it, the
                student has answered nothing.

        Returns:
            A `Student`.

        Example:
            >>> tracer.student()
            Student(0 answers)
        """
        if path is None:
            return Student(self)
        if isinstance(path, bytes | bytearray | memoryview):
            return Student(self, self.packer.unpack(bytes(path)))
        students = self.load_students(path)
        if len(students) != 1:
            raise KtfastError(f"{path} holds {len(students)} students; open it with load_students")
        return students.popitem()[1]

    def advance(
        self, data: Data, students: Mapping[str, Student] | None = None
    ) -> dict[str, Student]:
        """Takes many students through a log's answers at once.

        An answer from before its student's latest is refused, and so is a log given twice.

        Args:
            data: A log, a DataFrame, a path, or a list of paths.
            students: Their states so far, by id. These stay as they are.

        Returns:
            Every student after the log, by id, new ones included.

        Example:
            >>> len(tracer.advance(answers))
            60
        """
        return cohorts.advanced(self, self._read_to_use(data), students or {})

    def predict_each(
        self,
        students: Iterable[Student],
        items: Any = None,
        skills: Any = None,
        *,
        time: Any = None,
        features: Features | None = None,
    ) -> NDArray[np.float32]:
        """`Student.predict` for many students at once. One may be listed several times.

        Args:
            students: Whom to ask.
            items: An item for each, or one for all.
            skills: The same for skills. Each student's may be a list.
            time: The same for when it is asked.
            features: By name, the same for each feature.

        Returns:
            Each one's probability of a correct answer.

        Example:
            >>> students = tracer.advance(answers)
            >>> tracer.predict_each(students.values(), "item1").shape
            (60,)
        """
        return cohorts.predict_each(self, [*students], items, skills, time, features)

    def update_each(
        self,
        students: Iterable[Student],
        items: Any = None,
        skills: Any = None,
        *,
        correct: Any,
        time: Any = None,
        response_time: Any = None,
        attempts: Any = None,
        hints: Any = None,
        first_action: Any = None,
        features: Features | None = None,
    ) -> None:
        """`Student.update` for many students at once. If any answer is refused, none is taken.

        Args:
            students: Who answered. One who is listed again takes their answers in that order.
            items: An item for each, or one for all. So it is with all that follow.
            skills: Their skills. Each student's may be a list.
            correct: The outcomes, or scores such as the training log had.
            time: When they were given.
            response_time: The times taken.
            attempts: The counts of attempts.
            hints: The counts of hints.
            first_action: "attempt", "hint" or "scaffold".
            features: By name, the features of both kinds.

        Example:
            >>> ann, bob = tracer.student(), tracer.student()
            >>> tracer.update_each([ann, bob], ["item1", "item2"], correct=[True, False])
            >>> bob
            Student(1 answers)
        """
        measures = {
            "time": time,
            "response_time": response_time,
            "attempts": attempts,
            "hints": hints,
            "first_action": first_action,
        }
        cohorts.update_each(self, [*students], items, skills, correct, measures, features)

    def save_students(self, students: Mapping[str, Student], path: str | os.PathLike) -> None:
        """Writes many students' states to one file.

        Args:
            students: The states, by id.
            path: The file, which is replaced.

        Example:
            >>> tracer.save_students(tracer.advance(answers), "students.safetensors")
        """
        found = cohorts.by_id(self, students)
        state_files.write(self, [*found], map(Student.to_bytes, found.values()), Path(path))

    def load_students(self, path: str | os.PathLike) -> dict[str, Student]:
        """Opens what `save_students` wrote with this model. Each is unpacked when first used.

        Args:
            path: The file.

        Returns:
            The students, by id.

        Example:
            >>> tracer.save_students({"ann": tracer.student()}, "students.safetensors")
            >>> tracer.load_students("students.safetensors")
            {'ann': Student(0 answers)}
        """
        return {name: Student(self, each) for name, each in state_files.read(self, Path(path))}

    def save(self, path: str | os.PathLike, overwrite: bool = False) -> None:
        """Writes the model as a folder.

        Args:
            path: The folder.
            overwrite: Whether to replace a model that is there.

        Example:
            >>> tracer.save("model")
        """
        with files.locked(Path(path), SAVE_WAIT):
            if not overwrite:
                storage.refuse_overwrite(Path(path))
            self.write(Path(path))

    def write(self, folder: Path) -> None:
        """`save`, for a caller that holds the folder's lock."""
        facts = {
            "fingerprint": self.fingerprint,
            "config": self.settings.to_json(),
            "record": self.record,
        }
        tensors = self.model.state_dict() | {_STUDENTS: torch.from_numpy(self.training_students)}
        storage.save_model(folder, facts, tensors, self.vocabulary.to_json())


def load(
    path: str | os.PathLike, device: devices.Device = None, *, model: "ModelSpec | None" = None
) -> Tracer:
    """Opens a saved model, whichever device it was trained on.

    Args:
        path: The model's folder.
        device: Where to run it; by default a GPU that works, or else the CPU.
        model: Its class, or `package.module:Class`, if that is your own and no entry point
            registers it. Loading never imports code that the folder names.

    Returns:
        A `Tracer`.

    Example:
        >>> tracer.save("model")
        >>> ktfast.load("model").fingerprint == tracer.fingerprint
        True
    """
    with storage.reading(Path(path)):
        facts, weights, saved = storage.load_model(Path(path))
        kind = saved_class(facts["config"]["model"], model)
        settings, vocabulary = Settings(**facts["config"], kind=kind), Vocabulary.from_json(saved)
        network = build_model(settings, vocabulary)
        students = weights.pop(_STUDENTS, torch.zeros(0, dtype=torch.int64)).numpy()
        if facts["format_version"] < 3:
            weights = migrations.weights(network, weights)
        network.load_state_dict(weights)
        record, fingerprint = facts["record"], facts["fingerprint"]
    tracer = Tracer(network.to(devices.choose(device)), vocabulary, settings, record, students)
    tracer.fingerprint = fingerprint
    if not record["finished"]:
        warn(
            f"{path} is from a run that did not finish, and holds its best of "
            f"{len(record['history'])} epochs; run the same training again to resume it"
        )
    return tracer
