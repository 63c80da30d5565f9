"""The training answers as deep-irt-plus goes through them before any gradient step."""

from collections.abc import Iterator

import numpy as np
import torch

from ktfast.data.vocabulary import Encoded
from ktfast.models.batch import Batch
from ktfast.models.practice import whole_histories

FEWEST_HISTORIES, HOST = 200, torch.device("cpu")


def sample(data: Encoded, window: int, seed: int, answers: int) -> Iterator[Batch]:
    """Histories at random, until there are that many answers."""
    starts, lengths = data.histories(window)
    order = np.random.default_rng(seed).permutation(len(starts))
    count = lengths[order].cumsum().searchsorted(answers) + 1
    chosen = order[: max(count, FEWEST_HISTORIES)]
    return whole_histories(data, starts[chosen], lengths[chosen], HOST)
