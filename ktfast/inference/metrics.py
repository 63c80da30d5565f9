"""Scores for predicted probabilities, and a bootstrap over students for comparing two models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CALIBRATION_BINS = 10
BOOTSTRAP_LEVELS = 2048  # resamples rank by quantile, which moves an AUC by about 1e-6


def ranked_counts(correct: NDArray, probability: NDArray) -> tuple[NDArray, NDArray]:
    """Wrong and right answers at each distinct probability, lowest first."""
    level = np.unique(probability, return_inverse=True)[1]
    right = np.bincount(level, correct)
    return np.bincount(level) - right, right


def area(wrong: NDArray, right: NDArray) -> NDArray:
    """The AUC of such counts, along the last axis. Ties count half; NaN if outcomes are alike."""
    with np.errstate(invalid="ignore"):
        return (right * (wrong.cumsum(-1) - wrong / 2)).sum(-1) / (wrong.sum(-1) * right.sum(-1))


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
        "auc": float(area(*ranked_counts(correct, probability))) if varied else None,
        "accuracy": float(((p >= 0.5) == correct).mean()),
        "loss": float(-np.log(np.where(correct, p, 1 - p).clip(1e-7)).mean()),
        "r2": float(1 - ((correct - p) ** 2).mean() / correct.var()) if varied else None,
        "ece": float(np.average(np.abs(predicted - observed), weights=counts)),
        "answers": len(correct),
    }


def mean_and_sd(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """Of those that are defined; None where they are too few."""
    defined = [each for each in values if each is not None]
    mean = float(np.mean(defined)) if defined else None
    sd = float(np.std(defined, ddof=1)) if len(defined) > 1 else None
    return mean, sd


def counts_by_student(lengths: NDArray, correct: NDArray, probability: NDArray) -> list[Any]:
    """Wrong and right answers, as sparse `[students, levels of probability]`."""
    from scipy import sparse  # slow to import

    level = np.sort(probability).searchsorted(probability) * BOOTSTRAP_LEVELS // len(correct)
    places = np.arange(len(lengths)).repeat(lengths), level
    return [sparse.csr_matrix((each.astype(float), places)) for each in (1 - correct, correct)]


def paired_interval(
    folds: Sequence[tuple[NDArray, NDArray, NDArray, NDArray]],
    resamples: int = 1000,
    seed: int = 0,
    students: Sequence[NDArray] | None = None,
) -> tuple[float, float, float]:
    """The first model's AUC minus the second's, averaged over folds, and its 95% interval.

    Each fold is (history lengths, correct, first probabilities, second probabilities). Both
    models are scored on the same resampled students. Where folds share students, `students`
    numbers each fold's, and a student is drawn for all the folds at once.
    """
    random = np.random.default_rng(seed)
    gap, gaps = 0.0, np.zeros(resamples)
    if students is not None:
        everyone = np.unique(np.concatenate(students))
        shared = _times_drawn(len(everyone), resamples, random)
    for fold, (lengths, correct, *both) in enumerate(folds):
        if students is None:
            drawn = _times_drawn(len(lengths), resamples, random)
        else:
            drawn = shared[:, everyone.searchsorted(students[fold])]
        for sign, probability in zip((1, -1), both, strict=True):
            by_student = counts_by_student(lengths, correct, probability)
            areas = [area(*(some @ each for each in by_student)) for some in _blocks(drawn)]
            gaps += sign * np.concatenate(areas) / len(folds)
            gap += sign * float(area(*ranked_counts(correct, probability))) / len(folds)
    return _with_interval(gap, gaps)


def mean_interval(
    gaps: NDArray, resamples: int = 1000, seed: int = 0
) -> tuple[float, float, float]:
    """The mean of each student's difference between two models, and its 95% interval."""
    drawn = _times_drawn(len(gaps), resamples, np.random.default_rng(seed))
    return _with_interval(float(gaps.mean()), drawn @ gaps / len(gaps))


def _times_drawn(students: int, resamples: int, random: np.random.Generator) -> NDArray:
    drawn = np.empty((resamples, students), np.uint8)
    for some in _blocks(drawn):
        some[:] = random.multinomial(students, np.full(students, 1 / students), len(some))
    return drawn


def _blocks(resamples: NDArray) -> list[NDArray]:
    """Views, each small enough to be held as floats."""
    return np.array_split(resamples, min(len(resamples), 1 + resamples.size // (1 << 22)))


def _with_interval(estimate: float, resampled: NDArray) -> tuple[float, float, float]:
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return estimate, float(low), float(high)
