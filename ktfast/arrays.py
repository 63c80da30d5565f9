"""Small NumPy steps that the data and the models share."""

import numpy as np
from numpy.typing import NDArray


def expit(logits: NDArray) -> NDArray:
    """SciPy's would slow the start of every command."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def ranks_in_runs(first: NDArray) -> NDArray:
    """Each row's place in its run, given which rows start one."""
    index = np.arange(len(first))
    return index - np.maximum.accumulate(index * first)


def ranges(starts: NDArray, lengths: NDArray) -> NDArray:
    """`arange(start, start + length)` for each pair, joined."""
    rows = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    rows += np.arange(len(rows))
    return rows


def cut(lengths: NDArray, size: int) -> tuple[NDArray, NDArray, NDArray]:
    """Pieces of at most `size`: which of `lengths` each is part of, its offset and its length."""
    counts = -(-lengths // size)
    owner = np.repeat(np.arange(len(lengths)), counts)
    offset = ranges(np.zeros_like(counts), counts) * size
    return owner, offset, np.minimum(lengths[owner] - offset, size)
