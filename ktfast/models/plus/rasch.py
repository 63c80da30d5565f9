"""Smoothed easiness of skills and items, from a Rasch model of the training students."""

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import expit
from ktfast.data.vocabulary import Encoded

FOLDS, SWEEPS = 10, 6
PRECISION = 1.5  # of the normal prior on every student, skill and item


def fold_of(data: Encoded, rows: NDArray) -> NDArray:
    return (np.searchsorted(data.offsets, rows, "right") - 1) % FOLDS


def fit(data: Encoded, skills: int, items: int) -> tuple[NDArray, NDArray]:
    """For skills and for items, `[FOLDS + 1, ids, 2]`: easiness as a logit, and count of answers.

    Table k leaves out the students of fold k, so that it does not hold their labels; the last uses
    everyone. A skill's easiness includes the overall rate, and an item's is on top of its skills'.
    """
    correct, student = data.correct, np.arange(len(data.lengths)).repeat(data.lengths)
    groups: list[tuple[NDArray, int]] = [
        (data.skill_set, len(data.skill_sets.sizes)),
        (student, len(data.lengths)),
        (data.item, items),
    ]
    effects = [np.zeros(count) for _, count in groups]
    overall = np.log(correct.mean() / (1 - correct.mean()))
    logits = np.full(len(correct), overall)
    for _ in range(SWEEPS):  # a bounded Newton step for each kind of effect in turn
        for (ids, count), effect in zip(groups[: 2 + (items > 1)], effects, strict=False):
            p = expit(logits)
            slope = np.bincount(ids, correct - p, count) - PRECISION * effect
            step = (slope / (np.bincount(ids, p * (1 - p), count) + PRECISION)).clip(-1.5, 1.5)
            effect += step
            logits += step[ids]

    p, fold = expit(logits), student % FOLDS

    def without_each_fold(ids: NDArray, effect: NDArray) -> NDArray:
        """One more Newton step, on the other folds' answers."""
        cells = fold * len(effect) + ids
        sums = (
            np.bincount(cells, each, FOLDS * len(effect)).reshape(FOLDS, -1)
            for each in (correct - p, p * (1 - p), None)
        )
        slope, curvature, count = (np.vstack([each.sum(0) - each, each.sum(0)]) for each in sums)
        return np.stack([(slope + curvature * effect) / (curvature + PRECISION), count], -1)

    of_sets, of_items = (
        without_each_fold(data.skill_set, effects[0]),
        without_each_fold(data.item, effects[2]),
    )
    of_items = np.dstack([of_items, 0 * of_items[..., 0]])
    of_items[:, 0] = 0
    # A skill is as easy as the sets that it is in, weighted by their answers.
    sets, members = data.skill_sets.owners, data.skill_sets.members
    answers = of_sets[-1, sets, 1]
    counts = np.bincount(members, answers, skills)
    easiness = [
        overall + np.bincount(members, answers * each[sets, 0], skills) / counts.clip(1)
        for each in of_sets
    ]
    of_skills = np.stack(np.broadcast_arrays(np.array(easiness), counts), -1)
    return of_skills.astype(np.float32), of_items.astype(np.float32)
