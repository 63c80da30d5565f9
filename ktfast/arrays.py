"""Small NumPy steps that the data and the models share."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray


def expit(logits: NDArray) -> NDArray:
    """SciPy's would slow the start of every command."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def keep_rows(columns: dict[str, Any], rows: NDArray) -> None:
    """Puts each column's `rows` in its place, two at a time: more would take much memory."""

    def keep(name: str) -> None:
        columns[name] = columns[name][rows]

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(keep, list(columns)))


def run_starts(*keys: NDArray) -> NDArray[np.bool_]:
    """Where a run of equal keys begins."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for each in keys:
        starts[1:] |= each[1:] != each[:-1]
    return starts


def run_heads(first: NDArray) -> NDArray:
    """The first row of each row's run, given which rows start one."""
    return np.maximum.accumulate(np.arange(len(first)) * first)


def ranks_in_runs(first: NDArray) -> NDArray:
    """Each row's place in its run, given which rows start one."""
    return np.arange(len(first)) - run_heads(first)


def alike_rows(group: NDArray, code: NDArray) -> tuple[NDArray, NDArray]:
    """Among the rows with the same group and code (-1 or more): the first, and each one's place."""
    pairs = group.astype(np.int64) * (int(code.max(initial=0)) + 2) + code
    order = np.argsort(pairs, kind="stable")
    heads = run_heads(run_starts(pairs[order]))
    first, place = np.empty_like(order), np.empty_like(order)
    first[order] = order[heads]
    place[order] = np.arange(len(order)) - heads
    return first, place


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


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
