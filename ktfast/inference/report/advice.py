"""The rules by which the report names students to help and skills to revisit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktfast.data.log import Log
from ktfast.inference import mastery, moments
from ktfast.inference.report import practice
from ktfast.inference.trained import Trained

NEEDS_HELP = 0.5  # a chance under that, after enough answers
REVISIT_SHARE, REVISIT_STUDENTS = 0.25, 2  # need help, of those with enough answers
AWAY_DAYS = 30
DAY = 86_400


@dataclass(frozen=True)
class Advice:
    """Students are indexed by their position in the log, and skills by theirs in the vocabulary."""

    pairs: pd.DataFrame  # `practice.practised`'s; a student's are in the order to practise them
    students: pd.DataFrame  # those in most need first
    skills: pd.DataFrame  # likewise
    fewest_answers: int  # to judge a student on a skill
    fewest_students: int  # who need help, to revisit a skill


def word_for_skill(tracer: Trained) -> str:
    return "item" if tracer.vocabulary.by_item else "skill"


def labels(tracer: Trained, skills: pd.Index) -> pd.Index:
    """An id that is all digits is called "skill 7", or it would pass for one of the counts."""
    return skills.where(~skills.str.isdigit(), f"{word_for_skill(tracer)} " + skills)


def _in_order_to_practise(pairs: pd.DataFrame) -> pd.DataFrame:
    mastered = pairs[pairs["mastered"]].sort_values("probability", kind="stable")
    return pd.concat([mastery.to_practise(pairs), mastered]).sort_values("student", kind="stable")


def _totals(pairs: pd.DataFrame, by: str, names: pd.Index) -> pd.DataFrame:
    groups, everyone = pairs.groupby(by), pd.RangeIndex(len(names))
    counts = groups[["judged", "needs_help", "mastered"]].sum().assign(practised=groups.size())
    counts = counts.reindex(everyone, fill_value=0)
    return counts.assign(name=names, probability=groups["probability"].mean())


def _students(pairs: pd.DataFrame, log: Log, moment: float) -> pd.DataFrame:
    starts = log.offsets[:-1]
    days = (moment - np.fmax.reduceat(moments.times_of(log), starts)) // DAY
    students = _totals(pairs, "student", log.students).assign(
        answers=log.lengths,
        right=np.add.reduceat(log.correct, starts, dtype=np.int64),
        latest=practice.latest_counts(log),
        change=(pairs["probability"] - pairs["before"]).groupby(pairs["student"]).mean(),
        days=days,
        away=days > AWAY_DAYS,
    )
    order = students.assign(is_fine=students["needs_help"] == 0).sort_values(
        ["is_fine", "away", "needs_help", "probability"], ascending=[True, True, False, True]
    )
    return students.loc[order.index]


def advise(tracer: Trained, log: Log, moment: float) -> Advice:
    """`log` has no answer after `moment`."""
    # Where items stand in for skills, few students answer one more than once.
    fewest_answers = 1 if tracer.vocabulary.by_item else mastery.FEWEST_ANSWERS
    fewest_students = min(REVISIT_STUDENTS, len(log.students))

    pairs = _in_order_to_practise(practice.practised(tracer, log, moment))
    pairs["days"] = (moment - pairs["last_time"]) // DAY
    pairs["judged"] = pairs["answers"] >= fewest_answers
    pairs["needs_help"] = pairs["judged"] & (pairs["probability"] < NEEDS_HELP)

    skills = _totals(pairs, "skill", labels(tracer, tracer.vocabulary.skills))
    enough = np.maximum(REVISIT_SHARE * skills["judged"], fewest_students)
    skills["revisit"] = skills["needs_help"] >= enough
    skills = skills.sort_values(
        ["revisit", "needs_help", "probability"], ascending=[False, False, True]
    )
    return Advice(pairs, _students(pairs, log, moment), skills, fewest_answers, fewest_students)
