"""What a model remembers of its students, and the ways to rearrange them.

A state's parts have a row for each student. A part is a tensor, or a list of `bytes` where students
need different amounts of room, as for counts of only what each has practised.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.models.batch import to_device

State = dict[str, Any]
STATE_BYTES, LEAST_BYTES = 1 << 26, 1 << 10  # for all students at once, and counted for each


def most_students(state: State) -> int:
    """How many students' states of this kind to hold at once."""
    size = sum(
        max(map(len, each), default=0)
        if isinstance(each, list)
        else math.prod(each.shape[1:]) * each.element_size()
        for each in state.values()
    )
    return max(STATE_BYTES // max(size, LEAST_BYTES), 1)


def repeated(state: State, count: int) -> State:
    """One student, that many times, in no more memory."""
    return {
        name: each * count if isinstance(each, list) else each.expand(count, *each.shape[1:])
        for name, each in state.items()
    }


def select(state: State, students: NDArray) -> State:
    return {
        name: [each[index] for index in students.tolist()]
        if isinstance(each, list)
        else each[to_device(students, each.device)]
        for name, each in state.items()
    }


def single(state: State, student: int) -> State:
    """A copy, which does not keep the others in memory."""
    return {
        name: [each[student]] if isinstance(each, list) else each.narrow_copy(0, student, 1)
        for name, each in state.items()
    }


def joined(states: Sequence[State]) -> State:
    return {
        name: [*chain.from_iterable(each[name] for each in states)]
        if isinstance(first, list)
        else torch.cat([each[name] for each in states])
        for name, first in states[0].items()
    }


def detached(state: State) -> State:
    return {name: each if isinstance(each, list) else each.detach() for name, each in state.items()}


def restarted(initial: State, state: State, restart: NDArray[np.bool_]) -> State:
    """With the marked students back at the initial state."""

    def part(first: Any, each: Any) -> Any:
        if isinstance(first, list):
            return [first[0] if again else own for again, own in zip(restart, each, strict=True)]
        return first.where(to_device(restart, first.device).view(-1, *[1] * (first.ndim - 1)), each)

    return {name: part(first, state[name]) for name, first in initial.items()}
