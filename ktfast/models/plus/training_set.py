"""The training answers as deep-irt-plus goes through them before any gradient step."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.data.vocabulary import Encoded
from ktfast.models.batch import Batch

AT_ONCE = 1 << 16  # answers
FEWEST_HISTORIES = 200


def batches(data: Encoded, starts: NDArray, lengths: NDArray) -> Iterator[Batch]:
    """Whole histories, about AT_ONCE answers at a time."""
    cuts = np.flatnonzero(np.diff(lengths.cumsum() // AT_ONCE)) + 1
    for some in np.split(np.arange(len(starts)), cuts):
        yield Batch(data, starts[some], lengths[some], 0 * some, torch.device("cpu"))


def sample(data: Encoded, window: int, seed: int, answers: int) -> Iterator[Batch]:
    """Histories at random, until there are that many answers."""
    starts, lengths = data.histories(window)
    order = np.random.default_rng(seed).permutation(len(starts))
    count = lengths[order].cumsum().searchsorted(answers) + 1
    chosen = order[: max(count, FEWEST_HISTORIES)]
    return batches(data, starts[chosen], lengths[chosen])
