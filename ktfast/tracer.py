"""A trained model, with the vocabulary and the record of how it was trained."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ktfast import files, interpret, metrics, online, storage
from ktfast.data import predictions
from ktfast.data.log import Log
from ktfast.data.options import checked, flag
from ktfast.data.read import Source, as_log
from ktfast.data.readers.live import LiveReader
from ktfast.data.readers.reading import Reading
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError, warn
from ktfast.models import model_class, stepping
from ktfast.models.base import Model, Sizes
from ktfast.settings import Settings
from ktfast.training import devices, inference

Data: TypeAlias = Log | Source | Sequence[Source]
SAVE_WAIT = 20  # seconds, for another save into the same folder
_STUDENTS = "training_students"  # saved beside the weights


def build_model(settings: Settings, vocabulary: Vocabulary) -> Model:
    """An untrained model on the CPU. The same seed gives the same weights."""
    items = len(vocabulary.items) if vocabulary.uses_items else 0
    sizes = Sizes(len(vocabulary.skills) + 1, items + 1, vocabulary.measures)
    with devices.seeded(settings.seed, devices.CPU):
        try:
            return model_class(settings.model)(sizes, **settings.options)
        except ValueError as error:
            raise KtfastError(str(error)) from error


def origin(log: Log, settings: Settings) -> dict[str, Any]:
    """What a result records, so that it can be traced."""
    return {
        "model": settings.model,
        "protocol": log.protocol,
        "data_hash": log.digest,
        "config": asdict(settings),
    }


class Tracer:
    """What `fit` and `load` return. Methods that take a log also take a path or a DataFrame."""

    def __init__(
        self,
        model: Model,
        vocabulary: Vocabulary,
        settings: Settings,
        record: dict[str, Any],
        training_students: NDArray[np.int64],
    ) -> None:
        self.model, self.vocabulary, self.settings = (
            model.eval().requires_grad_(False),
            vocabulary,
            settings,
        )
        self.record = record  # protocol, reading, data, metrics on validation students, and history
        self.training_students = training_students  # as `Log.student_keys` gives them
        self.options: dict[str, Any] = {}  # for reading, over the saved ones

    def __repr__(self) -> str:
        return f"Tracer({self.settings.model!r}, validation AUC {self.record['metrics']['auc']})"

    def __getstate__(self) -> dict[str, Any]:
        caches = "stepper", "live_reader"
        return {name: value for name, value in vars(self).items() if name not in caches}

    def with_options(self, **options: Any) -> "Tracer":
        """The same model, reading logs and live answers with these options of `read_log`."""
        checked(options)
        other = copy.copy(self)
        other.options = self.options | options
        return other

    def read(self, data: Data, **options: Any) -> Log:
        """A log, read as the training log was, except where `options` say otherwise."""
        reading = self.record["reading"]
        options = options if isinstance(data, Log) else self.options | options
        log = as_log(data, self.record["protocol"], reading, **options)
        for role in self.vocabulary.lacking(log):
            column = " + ".join(reading.get("columns", {}).get(role, [role]))
            warn(
                f"the model was trained with the column {column!r}, which this log lacks, so its "
                f"predictions will differ; name the column with {flag(role)}"
            )
        if "pass_mark" in reading and "pass_mark" not in log.reading:
            warn(
                f"the model was trained with a pass mark of {reading['pass_mark']:g}, but this log "
                "was read without one; read it with tracer.read"
            )
        return log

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

    def probabilities(self, data: Data) -> NDArray[np.float32]:
        """For each answer, its chance of being correct given those before.

        The order is the log's, by student and time; `predict` has the input's.
        """
        return inference.predict(
            self.model, self.vocabulary.encode(self.read(data)), self.settings.window
        )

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

    def score(self, log: Log, probability: NDArray) -> dict[str, Any]:
        """Metrics, counts of unseen ids and of training students, and what produced them."""
        items, skills = self.vocabulary.unseen(log)
        unseen = {"unseen_items": int(items.sum()), "unseen_skills": int(skills.sum())}
        known = int(np.isin(log.student_keys(), self.training_students).sum())
        if log.digest == self.record["data"]["hash"]:  # format 1 did not keep its students
            known = known or self.record["data"]["training"]["students"]
        counts = unseen | {"training_students": known}
        return metrics.score(log.correct, probability) | counts | origin(log, self.settings)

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
        return interpret.mastery(self, self._read_to_use(data), after_each, students, skills)

    def difficulty(self) -> pd.DataFrame:
        """A row for each skill and each item: kind, item, skill, difficulty.

        An item's difficulty includes that of its usual skills.
        """
        return interpret.difficulty(self)

    def report(
        self, data: Data, path: str | os.PathLike, students: Sequence[str] | None = None
    ) -> None:
        """Writes one self-contained HTML page. `students` are shown in detail; by default three."""
        from ktfast import report  # matplotlib is slow to import

        log = self._read_to_use(data)
        files.check_output(Path(path), log.provenance.paths)
        report.write(self, log, Path(path), students)

    def student(self, path: str | os.PathLike | None = None) -> online.Student:
        """A student who has answered nothing, or the one that `Student.save` wrote to `path`."""
        if path is None:
            return online.Student(self)
        students = self.load_students(path)
        if len(students) != 1:
            raise KtfastError(f"{path} holds {len(students)} students; open it with load_students")
        return students.popitem()[1]

    def advance(
        self, data: Data, students: Mapping[str, online.Student] | None = None
    ) -> dict[str, online.Student]:
        """`students`, by id, after the log's answers, with any new ones; the originals stay."""
        return online.advance(self, self._read_to_use(data), students or {})

    def save_students(
        self, students: Mapping[str, online.Student], path: str | os.PathLike
    ) -> None:
        online.save(self, students, Path(path))

    def load_students(self, path: str | os.PathLike) -> dict[str, online.Student]:
        return online.load(self, Path(path))

    @cached_property
    def live_reader(self) -> LiveReader:
        return LiveReader(Reading(checked(self.options), self.record["reading"]))

    @cached_property
    def stepper(self) -> stepping.Stepper:
        return stepping.stepper_for(self.model)

    @cached_property
    def fingerprint(self) -> str:
        """Ties student states to this model. It is saved, so it outlives changes to the format."""
        return storage.fingerprint(
            self.model.state_dict(), self.vocabulary.to_json(), asdict(self.settings)
        )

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
            "config": asdict(self.settings),
            "record": self.record,
        }
        tensors = self.model.state_dict() | {_STUDENTS: torch.from_numpy(self.training_students)}
        storage.save_model(folder, facts, tensors, self.vocabulary.to_json())


def load(path: str | os.PathLike, device: devices.Device = None) -> Tracer:
    """Opens a saved model, whichever device it was trained on."""
    with storage.reading(Path(path)):
        facts, weights, saved = storage.load_model(Path(path))
        settings, vocabulary = Settings(**facts["config"]), Vocabulary.from_json(saved)
        model = build_model(settings, vocabulary)
        students = weights.pop(_STUDENTS, torch.zeros(0, dtype=torch.int64)).numpy()
        model.load_state_dict(weights)
        record, fingerprint = facts["record"], facts["fingerprint"]
    tracer = Tracer(model.to(devices.choose(device)), vocabulary, settings, record, students)
    tracer.fingerprint = fingerprint
    if not record["finished"]:
        warn(
            f"{path} is from a run that did not finish, and holds its best of "
            f"{len(record['history'])} epochs; run the same training again to resume it"
        )
    return tracer
