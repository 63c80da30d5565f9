"""A trained model, with the vocabulary and the record of how it was trained."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast import interpret, metrics, online, storage
from ktfast.data.log import Log
from ktfast.data.read import Source, as_log
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError
from ktfast.models import model_class, stepping
from ktfast.models.base import Model, Sizes
from ktfast.settings import Settings
from ktfast.training import devices, inference

Data: TypeAlias = Log | Source | Sequence[Source]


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
        self, model: Model, vocabulary: Vocabulary, settings: Settings, record: dict[str, Any]
    ) -> None:
        self.model, self.vocabulary, self.settings = (
            model.eval().requires_grad_(False),
            vocabulary,
            settings,
        )
        self.record = record  # protocol, data, metrics on validation students, and history

    def __repr__(self) -> str:
        return f"Tracer({self.settings.model!r}, validation AUC {self.record['metrics']['auc']})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "stepper"}  # a cache

    def read(self, data: Data) -> Log:
        """A log under the protocol that the model was trained with."""
        return as_log(data, self.record["protocol"])

    def probabilities(self, data: Data) -> NDArray[np.float32]:
        """For each answer in the log's order, its chance of being correct given those before."""
        return inference.predict(
            self.model, self.vocabulary.encode(self.read(data)), self.settings.window
        )

    def predict(self, data: Data) -> pd.DataFrame:
        """A row for each answer: student, item, skill, correct, probability."""
        log = self.read(data)
        return log.to_frame()[["student", "item", "skill", "correct"]].assign(
            probability=self.probabilities(log)
        )

    def evaluate(self, data: Data) -> dict[str, Any]:
        log = self.read(data)
        return self.score(log, self.probabilities(log))

    def score(self, log: Log, probability: NDArray) -> dict[str, Any]:
        """Metrics, the counts of answers with unseen ids, and what produced them."""
        items, skills = self.vocabulary.unseen(log)
        unseen = {"unseen_items": int(items.sum()), "unseen_skills": int(skills.sum())}
        return metrics.score(log.correct, probability) | unseen | origin(log, self.settings)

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
        return interpret.mastery(self, self.read(data), after_each, students, skills)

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

        report.write(self, self.read(data), Path(path), students)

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
        return online.advance(self, self.read(data), students or {})

    def save_students(
        self, students: Mapping[str, online.Student], path: str | os.PathLike
    ) -> None:
        online.save(self, students, Path(path))

    def load_students(self, path: str | os.PathLike) -> dict[str, online.Student]:
        return online.load(self, Path(path))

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
        if not overwrite:
            storage.refuse_overwrite(Path(path))
        facts = {
            "fingerprint": self.fingerprint,
            "config": asdict(self.settings),
            "record": self.record,
        }
        storage.save_model(Path(path), facts, self.model.state_dict(), self.vocabulary.to_json())


def load(path: str | os.PathLike, device: devices.Device = None) -> Tracer:
    """Opens a saved model, whichever device it was trained on."""
    with storage.reading(Path(path)):
        facts, weights, saved = storage.load_model(Path(path))
        settings, vocabulary = Settings(**facts["config"]), Vocabulary.from_json(saved)
        model = build_model(settings, vocabulary)
        model.load_state_dict(weights)
        record, fingerprint = facts["record"], facts["fingerprint"]
    tracer = Tracer(model.to(devices.choose(device)), vocabulary, settings, record)
    tracer.fingerprint = fingerprint
    return tracer
