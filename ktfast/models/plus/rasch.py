"""Smoothed easiness of skills and items, from a Rasch model of the training students."""

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import expit
from ktfast.data.vocabulary import Encoded

FOLDS, SWEEPS, REFITTING_SWEEPS = 10, 6, 3
PRECISION = 1.5  # of the normal prior on every student, skill and item
SLOPE_PRECISION, SLOPES = 15.0, (0.1, 4.0)  # an item's slope has a prior of 1, and those limits


def fold_of(data: Encoded, rows: NDArray) -> NDArray:
    return (np.searchsorted(data.offsets, rows, "right") - 1) % FOLDS


class _Effect:
    """A value for each id, which times `factor` adds to the logits of its answers."""

    def __init__(
        self, ids: NDArray, count: int, factor: NDArray | float = 1.0, precision: float = PRECISION
    ) -> None:
        self.ids, self.values = ids, np.zeros(count)
        self.factor, self.precision = factor, precision

    def _derivatives(self, correct: NDArray, p: NDArray) -> tuple[NDArray, NDArray]:
        return (correct - p) * self.factor, p * (1 - p) * self.factor**2

    def improve(self, correct: NDArray, logits: NDArray) -> None:
        """A bounded Newton step, which changes `logits` too."""
        slope, curvature = (
            np.bincount(self.ids, each, len(self.values))
            for each in self._derivatives(correct, expit(logits))
        )
        step = (slope - self.precision * self.values) / (curvature + self.precision)
        step = step.clip(-1.5, 1.5)
        self.values += step
        logits += step[self.ids] * self.factor

    def without_each_fold(self, correct: NDArray, p: NDArray, fold: NDArray) -> NDArray:
        """`[FOLDS + 1, ids, 2]`: after one more step on the other folds' answers; their count."""
        cells = fold * len(self.values) + self.ids
        sums = (
            np.bincount(cells, each, FOLDS * len(self.values)).reshape(FOLDS, -1)
            for each in (*self._derivatives(correct, p), None)
        )
        slope, curvature, count = (np.vstack([each.sum(0) - each, each.sum(0)]) for each in sums)
        values = (slope + curvature * self.values) / (curvature + self.precision)
        return np.stack([values, count], -1)


def _students(data: Encoded) -> NDArray:
    return np.arange(len(data.lengths)).repeat(data.lengths)


def fit(data: Encoded, skills: int, items: int) -> tuple[NDArray, NDArray]:
    """For skills and for items, `[FOLDS + 1, ids, 2]`: easiness as a logit, and count of answers.

    Table k leaves out the students of fold k, so that it does not hold their labels; the last uses
    everyone. A skill's easiness includes the overall rate, and an item's is on top of its skills'.
    Items have a third column, for `refit_items`.
    """
    correct, student = data.correct, _students(data)
    on_sets, on_items = (
        _Effect(data.skill_set, len(data.skill_sets.sizes)),
        _Effect(data.item, items),
    )
    effects = [on_sets, _Effect(student, len(data.lengths)), *[on_items] * (items > 1)]
    overall = np.log(correct.mean() / (1 - correct.mean()))
    logits = np.full(len(correct), overall)
    for effect in effects * SWEEPS:
        effect.improve(correct, logits)

    fitted = correct, expit(logits), student % FOLDS
    of_sets = on_sets.without_each_fold(*fitted)
    of_items = np.pad(on_items.without_each_fold(*fitted), [(0, 0), (0, 0), (0, 1)])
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


def refit_items(data: Encoded, items: int, easiness: NDArray, ability: NDArray) -> NDArray:
    """The items' table again, given what each answer's skills and history add to its logit.

    A Rasch student never changes, so it takes an item that comes late in practice for an easy one.
    The third column is how much more steeply than usual the item's logit follows `ability`.
    """
    shift = _Effect(data.item, items)
    slope = _Effect(data.item, items, ability - ability.mean(), SLOPE_PRECISION)
    logits = easiness + ability
    for effect in [shift, slope] * REFITTING_SWEEPS:
        effect.improve(data.correct, logits)
    fitted = data.correct, expit(logits), _students(data) % FOLDS
    slopes = (1 + slope.without_each_fold(*fitted)[..., 0]).clip(*SLOPES)
    table = np.dstack([shift.without_each_fold(*fitted), slopes - 1]).astype(np.float32)
    table[:, 0] = 0
    return table
