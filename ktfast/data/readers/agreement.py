"""The only use of outcomes in reading: to check a decision that was made for the whole file.

Rows of one answer have one outcome, and separate answers often differ. These tests can refuse a
file, but never change which rows form an answer.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_ENOUGH = 7  # disagreements to be expected by chance, before their absence means anything
_ENOUGH_AMONG_MANY = 12  # the same, where every pair of skills is tested
_ENOUGH_FOR_A_VALUE = 30  # and where every value of a feature is
_RANGES = 64  # of a feature that has more numbers than this


def _by_chance(pairs: Any, right: Any) -> Any:
    """How many of that many pairs would disagree, with `right` of their rows correct."""
    return right * (1 - right / np.maximum(2 * pairs, 1))


def _counts(first: NDArray, second: NDArray) -> tuple[int, float]:
    right = np.count_nonzero(first) + np.count_nonzero(second)
    return int(np.count_nonzero(first != second)), _by_chance(len(first), right)


def too_often_differ(first: NDArray, second: NDArray) -> bool:
    """Whether pairs of outcomes differ too often for each pair to be one answer."""
    differing, expected = _counts(first, second)
    return differing > expected / 5


def too_seldom_differ(first: NDArray, second: NDArray) -> bool:
    """Whether pairs of outcomes agree too well to be separate answers."""
    differing, expected = _counts(first, second)
    return expected >= _ENOUGH and differing <= expected / 10


def are_sorted(correct: NDArray, starts: NDArray[np.bool_]) -> bool:
    """Whether runs have their wrong answers on one side, and their right ones on the other.

    Trying until the first success does that too, so a run counts only if it has two of each.
    """
    run = starts.cumsum() - 1
    count, right = np.bincount(run), np.bincount(run, correct)
    mixed = np.minimum(right, count - right) >= 2
    expected = np.sum(right * (count - right) / count, where=mixed)  # rises, and as many falls
    steps = np.diff(correct)[~starts[1:] & mixed[run[1:]]]
    fewer = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(expected >= _ENOUGH_FOR_A_VALUE and fewer <= expected / 10)


def gives_away(feature: NDArray | pd.Categorical, correct: NDArray) -> bool:
    """Whether a feature alone tells nearly every outcome, or has a value that always tells it."""
    codes, distinct = pd.factorize(feature)
    few = len(distinct) <= _RANGES
    if not (few or isinstance(feature, pd.Categorical)):
        edges = np.nanquantile(feature, np.linspace(0, 1, _RANGES + 1)[1:-1])
        codes = np.where(codes < 0, -1, np.searchsorted(edges, feature))
    codes = codes + 1  # a missing value may tell as much as any
    count, right = np.bincount(codes), np.bincount(codes, correct)
    rate = correct.mean()
    absent = count * np.where(right == 0, rate, np.where(right == count, 1 - rate, 0))
    telling = absent >= _ENOUGH_FOR_A_VALUE
    telling[1:] &= few  # a strong predictor's extremes, or one value of many, may be that sure
    if count[telling].sum() > len(correct) / 100:
        return True
    # Each outcome is guessed from the other answers with its value, or else as the commoner one.
    guesses = (right[codes] - correct + rate) / count[codes] > 0.5
    expected = len(correct) * min(rate, 1 - rate)
    return bool(expected >= _ENOUGH and np.count_nonzero(guesses != correct) <= expected / 10)


def hidden_skill_rows(skills: NDArray, correct: NDArray, follows: NDArray) -> int | None:
    """A row that seems to repeat the outcome before it under another skill, if the log has many.

    `follows` marks the rows that could be of one answer with the row before. Either some pair of
    skills nearly always agrees, or neighbours agree far better than rows that are two apart.
    """
    rows = np.flatnonzero(follows & (skills != np.roll(skills, 1)))
    if len(rows) == 0:
        return None
    differs = correct[rows] != correct[rows - 1]
    width = int(skills.max()) + 2
    pair = pd.factorize(skills[rows - 1].astype(np.int64) * width + skills[rows])[0]
    expected = _by_chance(np.bincount(pair), np.bincount(pair, correct[rows] + correct[rows - 1]))
    alike = (expected >= _ENOUGH_AMONG_MANY) & (np.bincount(pair, differs) <= expected / 4)
    if np.count_nonzero(alike[pair]) > len(skills) / 100:  # a real course has the odd such pair
        return int(rows[alike[pair].argmax()])
    if too_seldom_differ(correct[rows], correct[rows - 1]):
        return int(rows[differs.argmin()])
    distant = np.flatnonzero(follows & np.roll(follows, 1) & (skills != np.roll(skills, 2)))
    return _if_nearer_agree_better(correct, rows, distant, 0.8)


def hidden_duplicates(skills: NDArray, correct: NDArray, follows: NDArray) -> int | None:
    """A row that seems to be a copy of the one before, if the log has many.

    Among rows of one skill, neighbours in real logs differ at least 0.8 times as often as rows
    that are two apart. A few copies within long runs of one skill do not show.
    """
    rows = np.flatnonzero(follows & (skills == np.roll(skills, 1)))
    distant = np.flatnonzero(follows & np.roll(follows, 1))
    # Where a skill seldom comes back so soon, any two rows must do for the comparison.
    alike = distant[skills[distant] == skills[distant - 2]]
    return _if_nearer_agree_better(
        correct, rows, alike if len(alike) > len(rows) / 2 else distant, 0.65
    )


def _if_nearer_agree_better(
    correct: NDArray, rows: NDArray, distant: NDArray, share: float
) -> int | None:
    """One of `rows`, if they differ from the row before under `share` as often as `distant` do
    from the row two before, and chance cannot explain it."""
    if len(rows) == 0 or len(distant) == 0:
        return None
    differs = correct[rows] != correct[rows - 1]
    near, far = differs.mean(), np.mean(correct[distant] != correct[distant - 2])
    error = np.sqrt((near + far) / 2 * (1 / len(rows) + 1 / len(distant)))  # at most
    return int(rows[differs.argmin()]) if near < min(share * far, far - 5 * error) else None
