"""What each student has practised, and their chances on it. No row is kept for anything else."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.data.log import Log
from ktfast.errors import KtfastError
from ktfast.inference import mastery, moments
from ktfast.inference.trained import Trained

MOST_ROWS = 1_000_000  # one for each student, and one for each skill that a student has practised
CELLS_AT_ONCE = 1 << 16  # of a table of students by skills
LATEST_ANSWERS = 20  # progress is over that many, or over the later half of a shorter history
OUTCOMES_KEPT = 8  # of a student's last on each skill


def latest_counts(log: Log) -> NDArray:
    """How many of each student's answers count as their latest."""
    return np.minimum(log.lengths // 2, LATEST_ANSWERS)


def _counted(tracer: Trained, log: Log) -> pd.DataFrame:
    data = tracer.vocabulary.encode(log)
    sets = data.skill_sets.take(data.skill_set)
    known = sets.members > 0
    rows = sets.owners[known]
    students = log.offsets.searchsorted(rows, "right") - 1
    answers = pd.DataFrame(
        {
            "student": students,
            "skill": sets.members[known] - 1,
            "correct": log.correct[rows].astype(np.int32),
            "time": moments.times_of(log)[rows],
            "is_latest": rows >= (log.offsets[1:] - latest_counts(log))[students],
        }
    )
    pairs = answers.groupby(["student", "skill"])
    later = pairs.cumcount(ascending=False).clip(upper=OUTCOMES_KEPT)
    answers["bit"] = answers["correct"] * 2**later % 2**OUTCOMES_KEPT
    return (
        answers.groupby(["student", "skill"])
        .agg(
            answers=("correct", "size"),
            right=("correct", "sum"),
            outcomes=("bit", "sum"),
            last_time=("time", "max"),
            is_latest=("is_latest", "any"),
        )
        .reset_index()
    )


def _batches(students: NDArray, skills: NDArray) -> Iterator[slice]:
    """Runs of rows, of whole students, whose students by skills fit in `CELLS_AT_ONCE`."""
    edges = np.append(np.unique(students, return_index=True)[1], len(students))
    first = 0
    seen: set[int] = set()
    for student in range(len(edges) - 1):
        own = set(skills[edges[student] : edges[student + 1]].tolist())
        seen |= own
        if student > first and (student + 1 - first) * len(seen) > CELLS_AT_ONCE:
            yield slice(edges[first], edges[student])
            first, seen = student, own
    if seen:
        yield slice(edges[first], len(students))


def _mastery(
    tracer: Trained, log: Log, moment: float, pairs: pd.DataFrame, lengths: NDArray
) -> pd.DataFrame:
    """The probability and mastered of each pair, from each student's first `lengths` answers."""
    students, skills = pairs["student"].to_numpy(), pairs["skill"].to_numpy()
    probability, mastered = np.empty(len(pairs)), np.empty(len(pairs), bool)
    for some in _batches(students, skills):
        who, row = np.unique(students[some], return_inverse=True)
        what, column = np.unique(skills[some], return_inverse=True)
        table = mastery.mastery(
            tracer,
            log.take(who, first=lengths[who]),
            skills=tracer.vocabulary.skills[what].tolist(),
            at=moments.as_at(moment),
        ).iloc[row * len(what) + column]
        probability[some], mastered[some] = table["probability"], table["mastered"]
    return pd.DataFrame({"probability": probability, "mastered": mastered}, pairs.index)


def practised(tracer: Trained, log: Log, moment: float) -> pd.DataFrame:
    """A row for each student and each skill that they have answered and the model knows.

    `student` and `skill` are positions in the log and the vocabulary. `answers`, `probability` and
    `mastered` are as in `mastery`, and `last_time` is in seconds. `right` counts correct answers,
    and `outcomes` has the last few as bits, the newest lowest. `before` is the probability without
    the student's latest answers, for a skill that is among them.
    """
    pairs = _counted(tracer, log)
    if (rows := len(log.students) + len(pairs)) > MOST_ROWS:
        raise KtfastError(
            f"the report would have {rows:,} rows, one for each student and for each skill that a "
            f"student has practised, and the limit is {MOST_ROWS:,}; give it the log of one class "
            "or school at a time"
        )
    latest = pairs[pairs.pop("is_latest")]
    before = _mastery(tracer, log, moment, latest, log.lengths - latest_counts(log))
    now = _mastery(tracer, log, moment, pairs, log.lengths)
    return pairs.join(now).assign(before=before["probability"])
