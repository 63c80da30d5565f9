"""Logistic regression on a few dozen dense columns. SciPy's optimisers take longer to import."""

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import expit

MOST_STEPS, CLOSE_ENOUGH = 30, 1e-5  # the second is the fall in loss, for each answer


def fit(
    inputs: NDArray,
    correct: NDArray,
    start: NDArray,
    penalty: float,
    least: NDArray | float = -np.inf,
    importance: NDArray | float = 1.0,
) -> NDArray[np.float32]:
    """Weights of at least `least`, with a penalty on leaving `start`, by projected Newton steps."""
    signs = (1 - 2 * correct).astype(np.float32)

    def loss_at(weights: NDArray) -> tuple[float, NDArray]:
        logits = inputs @ weights.astype(np.float32)
        misfit = (importance * np.log1p(np.exp((signs * logits).clip(max=80)))).sum(dtype=float)
        return misfit + penalty * ((weights - start) ** 2).sum() / 2, expit(logits)

    weights = start.astype(float)
    loss, p = loss_at(weights)
    for _ in range(MOST_STEPS):
        slope = (importance * (correct - p)) @ inputs - penalty * (weights - start)
        scaled = inputs * np.sqrt(importance * p * (1 - p))[:, None]
        curvature = scaled.T @ scaled + penalty * np.eye(len(weights))
        free = (weights > least) | (slope > 0)
        step = np.zeros_like(weights)
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        if step @ slope < CLOSE_ENOUGH * len(correct):
            break
        for size in 0.5 ** np.arange(12):
            tried = np.maximum(weights + size * step, least)
            if (found := loss_at(tried))[0] < loss:
                weights, (loss, p) = tried, found
                break
        else:
            break
    return weights.astype(np.float32)


def with_ones(inputs: NDArray) -> NDArray[np.float32]:
    return np.hstack([inputs, np.ones((len(inputs), 1))], dtype=np.float32)
