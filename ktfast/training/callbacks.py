"""The user's own functions, called after each epoch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ktfast.errors import KtfastError
from ktfast.models.base import Model
from ktfast.training import processes


class Epoch(dict[str, Any]):
    """What a callback of `fit` is given: a dict of one epoch's figures.

    The keys are `epoch`, `training_loss`, `seconds` and `cpu_seconds`, and the validation students'
    `auc`, `accuracy`, `loss`, `r2`, `ece` and `answers`. A figure that is undefined is None.

    Attributes:
        model: The model that was validated. Later epochs change its weights, so copy what you keep.
        is_best: Whether this is the best epoch so far.

    Example:
        >>> epochs = []
        >>> _ = ktfast.fit(answers, "bkt", epochs=2, callbacks=[epochs.append], progress=False)
        >>> [epoch["epoch"] for epoch in epochs], epochs[0].is_best
        ([1, 2], True)
    """

    def __init__(self, record: dict[str, Any], model: Model, is_best: bool) -> None:
        super().__init__(record)
        self.model = model
        self.is_best = is_best


type Callback = Callable[[Epoch], object]


def check_callbacks(callbacks: Sequence[Callback]) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise KtfastError(f"callbacks must be a list of functions of an epoch; got {callbacks!r}")


def ask_to_stop(callbacks: Sequence[Callback], epoch: Epoch) -> bool:
    """Calls each, and says whether any returned True. Of several processes, the first decides."""
    rank, count = processes.rank_and_count()
    replies = [callback(epoch) for callback in callbacks] if rank == 0 else []
    # Not any true value: a lambda that logs may well return what its last call did.
    stop = any(each is True or each is np.True_ for each in replies)
    if count == 1:
        return stop
    decision = torch.tensor([int(stop)], device=epoch.model.device)
    torch.distributed.broadcast(decision, 0)
    return bool(decision)
