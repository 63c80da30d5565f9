"""Decides which stretches of which histories make up each training step."""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import cut
from ktfast.data.vocabulary import Encoded

FEWEST_STEPS = 24  # in an epoch; a small log takes narrower batches to get them


class Step(NamedTuple):
    """One entry for each lane in use, longest stretch first."""

    lanes: NDArray
    starts: NDArray
    lengths: NDArray
    positions: NDArray  # in the history, or in its window
    fresh: NDArray  # false where the lane's state carries over from the step before


def plan_epoch(
    data: Encoded, batch_size: int, chunk: int, window: int, random: np.random.Generator
) -> list[Step]:
    """A lane takes a history chunk by chunk, and then the next history in a shuffled queue."""
    starts, lengths = data.histories(window)
    order = random.permutation(len(lengths))
    history, offset, piece_lengths = cut(lengths[order], chunk)

    width = int(np.clip(len(history) // FEWEST_STEPS, 1, batch_size))
    free = [(0, lane) for lane in range(width)]
    placed = []
    for count in np.bincount(history).tolist():
        step, lane = free[0]
        placed.append(free[0])
        heapq.heapreplace(free, (step + count, lane))
    first_steps, lanes = np.array(placed)[history].T
    steps = first_steps + offset // chunk
    pieces = lanes, starts[order][history] + offset, piece_lengths, offset, offset == 0
    order = np.lexsort((-piece_lengths, steps))
    groups = np.split(order, np.flatnonzero(np.diff(steps[order])) + 1)
    return [Step(*(each[group] for each in pieces)) for group in groups]
