"""The calls that users make on a trained model."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ktfast import files
from ktfast.data import predictions
from ktfast.data.log import Log
from ktfast.data.options import checked
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError, warn
from ktfast.inference import devices, mastery, storage
from ktfast.inference.students import Student, advanced, read_states, write_states
from ktfast.inference.trained import Data, Trained, build_model
from ktfast.models import ModelSpec, saved_class
from ktfast.models.settings import Settings

SAVE_WAIT = 20  # seconds, for another save into the same folder
_STUDENTS = "training_students"  # saved beside the weights


class Tracer(Trained):
    """What `fit` and `load` return. Methods that take a log also take a path or a DataFrame."""

    def __repr__(self) -> str:
        return f"Tracer({self.settings.model!r}, validation AUC {self.record['metrics']['auc']})"

    def with_options(self, **options: Any) -> "Tracer":
        """The same model, reading logs and live answers with these options of `read_log`."""
        checked(options)
        other = copy.copy(self)
        other.options = self.options | options
        return other

    def _read_to_use(self, data: Data, **options: Any) -> Log:
        """`read`, with a warning of ids that the model does not know."""
        log = self.read(data, **options)
        for kind, unseen in zip(("an item", "a skill"), self.vocabulary.unseen(log), strict=True):
            if unseen.any():
                warn(
                    f"{unseen.sum():,} answers have {kind} that training did not see, and use the "
                    "trained stand-in"
                )
        return log

    def predict(self, data: Data, **options: Any) -> pd.DataFrame:
        """A row for each answer, in the input's order and with a DataFrame's own index.

        The columns are student, item, skill, correct and probability; the time, if there is a
        clock; the file, if there are several; and the input's row, counted from 0.
        """
        log = self._read_to_use(data, **options)
        return predictions.in_input_order(log, self.probabilities(log))

    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        """`score` of the model's predictions, with a warning if it was trained on the students."""
        log = self._read_to_use(data, **options)
        scores = self.score(log, self.probabilities(log))
        if count := scores["training_students"]:
            warn(
                f"{count:,} of these {len(log.students):,} students were in the training data, so "
                "the scores may flatter the model"
            )
        return scores

    def mastery(
        self,
        data: Data,
        after_each: bool = False,
        students: Sequence[str] | None = None,
        skills: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Each student's ability on each skill: now, or after each of their answers.

        The columns are student, skill, ability, and the probability of answering an unseen item
        of that skill. `after_each` adds `answer`, which counts from 1.
        """
        return mastery.mastery(self, self._read_to_use(data), after_each, students, skills)

    def difficulty(self) -> pd.DataFrame:
        """A row for each skill and each item: kind, item, skill, difficulty.

        An item's difficulty includes that of its usual skills.
        """
        return mastery.difficulty(self)

    def report(
        self, data: Data, path: str | os.PathLike, students: Sequence[str] | None = None
    ) -> None:
        """Writes one self-contained HTML page. `students` are shown in detail; by default three."""
        from ktfast.inference import report  # matplotlib is slow to import

        log = self._read_to_use(data)
        files.check_output(Path(path), log.provenance.paths)
        report.write(self, log, Path(path), students)

    def student(self, path: str | os.PathLike | None = None) -> Student:
        """A student who has answered nothing, or the one that `Student.save` wrote to `path`."""
        if path is None:
            return Student(self)
        students = self.load_students(path)
        if len(students) != 1:
            raise KtfastError(f"{path} holds {len(students)} students; open it with load_students")
        return students.popitem()[1]

    def advance(
        self, data: Data, students: Mapping[str, Student] | None = None
    ) -> dict[str, Student]:
        """`students`, by id, after the log's answers, with any new ones; the originals stay."""
        return advanced(self, self._read_to_use(data), students or {})

    def save_students(self, students: Mapping[str, Student], path: str | os.PathLike) -> None:
        write_states(self, students, Path(path))

    def load_students(self, path: str | os.PathLike) -> dict[str, Student]:
        return read_states(self, Path(path))

    def save(self, path: str | os.PathLike, overwrite: bool = False) -> None:
        """Writes the model as a folder, which must not hold one already unless `overwrite`."""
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

    `model` is its class, if that is your own and no entry point registers it.
    """
    with storage.reading(Path(path)):
        facts, weights, saved = storage.load_model(Path(path))
        kind = saved_class(facts["config"]["model"], model)
        settings, vocabulary = Settings(**facts["config"], kind=kind), Vocabulary.from_json(saved)
        network = build_model(settings, vocabulary)
        students = weights.pop(_STUDENTS, torch.zeros(0, dtype=torch.int64)).numpy()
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
