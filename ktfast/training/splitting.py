"""Turns the keywords `split` and `cut` into the sides of a run, or into five folds."""

from typing import Literal

import numpy as np

from ktfast.data import periods, splits
from ktfast.data.history import Scored
from ktfast.data.log import Log
from ktfast.data.periods import Cut
from ktfast.data.splits import Sides
from ktfast.errors import KtfastError, warn
from ktfast.models.settings import Settings
from ktfast.training.validation import validated

type Split = Literal["student", "time"]
type Folds = splits.StudentFolds | periods.TimeFolds
FEWEST_STUDENTS, FEWEST_ANSWERS = 10, 200  # to validate on, without a warning


def _by_time(split: Split, cut: Cut) -> bool:
    if validated("split", split, Split) == "student" and cut is not None:
        raise KtfastError("a cut needs a split by time; add --split time (split='time')")
    return split == "time"


def folds(log: Log, split: Split, cut: Cut, seed: int) -> Folds:
    return periods.TimeFolds(log, cut) if _by_time(split, cut) else splits.StudentFolds(log, seed)


def for_fit(log: Log, validation: Log | None, split: Split, cut: Cut, settings: Settings) -> Sides:
    if _by_time(split, cut):
        if validation is not None:
            raise KtfastError(
                "a split by time takes its validation answers from the data, so validation= cannot "
                "apply; give them all as the data"
            )
        timeline = periods.Timeline(log)
        at = timeline.cut(periods.FIT_CUT if cut is None else cut)
        sides = timeline.sides(at, np.inf, settings.validation_share)
    elif validation is None:
        training, held_out = splits.hold_out(log, settings.validation_share, settings.seed)
        sides = Sides(log.take(training), Scored(log.take(held_out)))
    else:
        if shared := int(np.isin(validation.student_keys(), log.student_keys()).sum()):
            warn(
                f"{shared:,} of the {len(validation.students):,} validation students are in the "
                "training data too, so the validation scores may flatter the model"
            )
        sides = Sides(log, Scored(validation))
    students, answers = len(sides.validation.log.students), len(sides.validation.part())
    if students < FEWEST_STUDENTS or answers < FEWEST_ANSWERS:
        warn(
            f"only {answers:,} answer(s) by {students:,} student(s) validate the model, so its "
            "chosen epoch and validation scores are largely chance; `cv` scores more of the log"
        )
    return sides
