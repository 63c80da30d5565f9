"""Carries out what merging.py decides: the rows of each answer become one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from ktfast.data.readers import features, skills
from ktfast.data.readers.rows import Rows


class Pairs(NamedTuple):
    """Rows, each with an earlier row that may record the same answer."""

    later: NDArray
    earlier: NDArray


def fold(rows: Rows, further: Pairs | None, repeats: Pairs | None) -> None:
    """Leaves the first row of each answer, with all its skills, and right only if all rows are."""
    columns, leader = rows.columns, np.arange(len(rows))
    duplicate = np.zeros(len(rows), bool)
    if further:
        leader[further.later] = further.earlier
    if repeats:
        leader[repeats.later] = leader[repeats.earlier]
        duplicate[repeats.later] = True
    follower = leader != np.arange(len(rows))
    features.note_differences(rows, follower, leader[follower])
    correct = columns["correct"].copy()
    mixed = np.unique(leader[correct != correct[leader]])
    correct[mixed] = 0
    columns["correct"] = correct

    if further:
        leaders = np.unique(leader[follower])
        members = np.append(leaders, np.flatnonzero(follower & ~duplicate))
        owners = leaders.searchsorted(leader[members])
        sets = skills.gathered(columns["skill"][members], owners, len(leaders))
        source = np.arange(len(rows))
        source[leaders] = len(rows) + np.arange(len(leaders))
        columns["skill"] = union_categoricals([columns["skill"], sets])[source]
    merged = follower[~duplicate]
    rows.drop({"duplicate an earlier row": duplicate})
    rows.merged += int(merged.sum())
    rows.note(int(merged.sum()), "merged {} rows that give a further skill of the same answer")
    rows.select(~merged)
    rows.note(len(mixed), "{} answers have rows with different outcomes, and count as incorrect")
