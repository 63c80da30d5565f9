"""Splits by student. A student's side depends on a hash of their id, not on the file's order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import ranges
from ktfast.data.history import Scored
from ktfast.data.log import Log, among, hash_text
from ktfast.errors import KtfastError

FOLDS = 5


class Sides(NamedTuple):
    """What one run learns from, picks its epoch on, and is tested on."""

    training: Log
    validation: Scored
    test: Scored | None = None
    periods: dict[str, Any] | None = None  # of a split by time, as a result records them


def _shuffled(log: Log, seed: int, least: int) -> NDArray:
    if len(log.students) < least:
        raise KtfastError(
            f"the log has {len(log.students)} student(s), but splitting by student takes at least "
            f"{least}; check the student column (--student)"
        )
    return np.argsort(hash_text(log.students + f"/{seed}"), kind="stable")


def hold_out(log: Log, share: float, seed: int) -> tuple[NDArray, NDArray]:
    """The positions of the training and the validation students."""
    order = _shuffled(log, seed, 2)
    held = int(np.clip(round(share * len(order)), 1, len(order) - 1))
    return order[held:], order[:held]


def folds(log: Log, seed: int) -> list[NDArray]:
    """Five files are five given folds; anything else is split here."""
    files = log.files
    if len(files) != FOLDS:
        return np.array_split(_shuffled(log, seed, FOLDS), FOLDS)
    everyone = files[0].append(list(files[1:]))
    if not everyone.is_unique:
        raise KtfastError(
            f"student {everyone[everyone.duplicated()][0]!r} is in more than one of the five "
            "files, so they cannot be folds; join them into one file to split by student"
        )
    given = [np.flatnonzero(among(log.students, students)) for students in files]
    if not all(map(len, given)):
        raise KtfastError("one of the five files has no answers, so they cannot be folds")
    return given


def check_run(run: int) -> None:
    if run not in range(1, FOLDS + 1):
        raise KtfastError(f"fold must be from 1 to {FOLDS}; got {run}")


def rotate(folds: Sequence[NDArray], run: int) -> tuple[NDArray, NDArray, NDArray]:
    """Run k, from 1, tests on fold k, validates on the next, and trains on the other three."""
    check_run(run)
    test, validation, *training = (folds[(run - 1 + i) % FOLDS] for i in range(FOLDS))
    return np.concatenate(training), validation, test


class StudentFolds:
    """The five runs over `folds`."""

    by = "student"

    def __init__(self, log: Log, seed: int) -> None:
        self.log, self.students = log, folds(log, seed)

    def identity(self) -> Any:
        """Tells these folds from others of the same log, as JSON."""
        return [each.tolist() for each in self.students]

    def sides(self, run: int, validation_share: float) -> Sides:
        """A whole fold validates, whatever the share."""
        training, validation, test = map(self.log.take, rotate(self.students, run))
        return Sides(training, Scored(validation), Scored(test))

    def tested(self, run: int) -> NDArray:
        """Where in the log each of that run's test answers is."""
        students = self.students[run - 1]
        return ranges(self.log.offsets[students], self.log.lengths[students])
