"""Scores for predicted probabilities, and a bootstrap over students for comparing two models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CALIBRATION_BINS = 10


class Ranking:
    """Sorts once, so that the AUC under many weightings of the answers is cheap."""

    def __init__(self, correct: NDArray, probability: NDArray) -> None:
        self.correct = correct
        self.level = np.unique(probability, return_inverse=True)[1]

    def counts(self, weights: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """Wrong and right answers at each distinct probability, lowest first."""
        right = np.bincount(self.level, self.correct if weights is None else self.correct * weights)
        return np.bincount(self.level, weights) - right, right

    def auc(self, weights: NDArray | None = None) -> float:
        """Ties count half. NaN when all outcomes are alike."""
        wrong, right = self.counts(weights)
        pairs = wrong.sum() * right.sum()
        return float((right * (np.cumsum(wrong) - wrong / 2)).sum() / pairs) if pairs else np.nan


def calibration(correct: NDArray, probability: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """For equal-width bins that are not empty: mean probability, share correct, and count."""
    bins = np.minimum((probability * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    predicted, observed = (
        np.bincount(bins, each)[used] / counts[used] for each in (probability, correct)
    )
    return predicted, observed, counts[used]


def score(correct: NDArray, probability: NDArray) -> dict[str, Any]:
    """AUC and R² are None when all outcomes are alike."""
    p = probability.astype(np.float64)
    varied = 0 < correct.mean() < 1
    predicted, observed, counts = calibration(correct, p)
    return {
        "auc": Ranking(correct, probability).auc() if varied else None,
        "accuracy": float(((p >= 0.5) == correct).mean()),
        "loss": float(-np.log(np.where(correct, p, 1 - p).clip(1e-7)).mean()),
        "r2": float(1 - ((correct - p) ** 2).mean() / correct.var()) if varied else None,
        "ece": float(np.average(np.abs(predicted - observed), weights=counts)),
        "answers": len(correct),
    }


def paired_interval(
    folds: Sequence[tuple[NDArray, NDArray, NDArray, NDArray]], resamples: int = 1000, seed: int = 0
) -> tuple[float, float, float]:
    """The first model's AUC minus the second's, averaged over folds, and its 95% interval.

    Each fold is (history lengths, correct, first probabilities, second probabilities). Both
    models are scored on the same resampled students.
    """
    random = np.random.default_rng(seed)
    differences = np.zeros(resamples + 1)
    for lengths, correct, first, second in folds:
        rankings, count = (Ranking(correct, first), Ranking(correct, second)), len(lengths)
        for i in range(resamples + 1):
            drawn = (
                np.bincount(random.integers(count, size=count), minlength=count)
                if i
                else np.ones(count)
            )
            weights = np.repeat(drawn.astype(float), lengths)
            differences[i] += (rankings[0].auc(weights) - rankings[1].auc(weights)) / len(folds)
    low, high = np.nanpercentile(differences[1:], [2.5, 97.5])
    return float(differences[0]), float(low), float(high)
