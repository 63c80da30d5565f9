"""Paired intervals without predictions.

Each run keeps its AUC on the same seeded resamples of its fold's students. Two runs' difference on
each resample is then a paired bootstrap.
"""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktfast.inference import metrics

RESAMPLES = 500
type Estimate = tuple[float, float, float]  # a value, and the ends of its 95% interval
type Summary = dict[str, Any]


def packed(values: NDArray) -> str:
    """As text, to three significant digits."""
    return base64.b64encode(values.astype("<f2").tobytes()).decode()


def unpacked(text: str) -> NDArray:
    return np.frombuffer(base64.b64decode(text), "<f2").astype(float)


def auc_shifts(
    data: str, fold: int, lengths: NDArray, correct: NDArray, probability: NDArray
) -> NDArray:
    """Each resample's AUC minus the fold's. Other folds and data draw independently."""
    # NumPy keeps this generator's stream the same in every version, unlike `default_rng`'s.
    random = np.random.RandomState([zlib.crc32(data.encode()), fold])
    students = len(lengths)
    drawn = [
        np.bincount(each, minlength=students)
        for each in random.randint(students, size=(RESAMPLES, students), dtype=np.int32)
    ]
    counts = metrics.counts_by_student(lengths, correct, probability)
    times = np.stack([np.ones(students), *drawn])
    areas = metrics.area(*(times @ each for each in counts))
    return areas[1:] - areas[0]


def auc_difference(pairs: Sequence[tuple[Summary, Summary]]) -> Estimate:
    """The first's AUC minus the second's, averaged over pairs that each share a fold."""
    gap = float(np.mean([first["auc"] - second["auc"] for first, second in pairs]))
    shifts = [unpacked(a["auc_shifts"]) - unpacked(b["auc_shifts"]) for a, b in pairs]
    low, high = gap + np.nanpercentile(np.mean(shifts, 0), [2.5, 97.5])
    return gap, float(low), float(high)
