"""An item's easiness as its vector predicts it, which stands in where it has few answers."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ktfast.data.measures import VECTOR_ROW
from ktfast.data.vocabulary import Encoded
from ktfast.models.plus import rasch

INFORMATION = 0.2  # about an item's easiness in one answer: p (1 - p)
PENALTIES = np.logspace(-2, 6, 33)


def weight(counts: NDArray) -> NDArray:
    """The share of an item's easiness that its answers leave to the prior."""
    return rasch.PRECISION / (rasch.PRECISION + INFORMATION * counts)


def fit(data: Encoded, skills: int) -> tuple[NDArray, float]:
    """A ridge regression of easiness on vectors, with generalised cross-validation's penalty.

    Returns coefficients `[FOLDS + 1, width]`, which leave students out as `rasch.fit` does, and
    how many well-known items they rest on.
    """
    table = data.coding.table
    rows = data.measures.get(VECTOR_ROW, np.full(len(data.correct), -1))
    by_vector = replace(data, item=rows + 1)
    if data.coding.skill_rows is not None:  # the items, as skills, would take half of each effect
        by_vector = replace(by_vector, skill_set=np.zeros_like(data.skill_set))
    easiness, counts, _ = np.moveaxis(rasch.fit(by_vector, skills, len(table))[1][:, 1:], -1, 0)
    answered = np.flatnonzero(counts[-1])
    # Easiness is shrunk by its reliability, and its variance is in proportion to that.
    reliability = 1 - weight(counts[-1, answered].astype(np.float64))
    inputs = table[answered] * np.sqrt(reliability)[:, None]
    targets = easiness[:, answered] / np.sqrt(reliability)
    left, singular, right = np.linalg.svd(inputs, full_matrices=False)
    projected = targets @ left

    def error(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        residual = targets[-1] - left @ (kept * projected[-1])
        freedom = len(answered) - 1 - kept.sum()  # centring the vectors took one
        return float(residual @ residual / freedom**2) if freedom >= 1 else np.inf

    penalty = min(PENALTIES[::-1], key=error)
    coefficients = (projected * singular / (singular**2 + penalty)) @ right
    return coefficients.astype(np.float32), float(reliability.sum())
