"""Puts questions to students without changing them, a bounded number at a time."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.arrays import slices
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model
from ktfast.models.batch import Batch
from ktfast.models.state import State, most_students

AT_ONCE = 2048  # few enough for their layers to stay in the processor's cache


def most_questions(model: Model, state: State, without_copies: int) -> int:
    """Unless the model has an `ask` of its own, each question takes a copy of a state."""
    return most_students(state) if type(model).ask is Model.ask else without_copies


def logits(
    model: Model, data: Encoded, rows: NDArray, state: State, askers: NDArray, positions: NDArray
) -> Tensor:
    """Each of `rows`, as the next answer of the student in `state` that `askers` numbers.

    `positions` has each of those students' count of answers. The rows' outcomes are not used.
    """
    most, device = most_questions(model, state, AT_ONCE), model.device
    parts = [torch.zeros(0, device=device)]
    for part in slices(len(rows), most):
        some, whose = rows[part], askers[part]
        questions = Batch(data, some, np.ones_like(some), positions[whose], device)
        parts.append(model.ask(questions, state, whose))
    return torch.cat(parts)
