"""Sends several arrays to a batch's device in one piece."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ktfast.models.batch import Batch


def together(batch: Batch, *arrays: NDArray) -> list[Tensor]:
    """`batch.tensor` of each. They are all int64, or all floats."""
    if len(arrays) < 2 or batch.device.type == "cpu":
        return [*map(batch.tensor, arrays)]
    parts = batch.tensor(np.concatenate(arrays, axis=None)).split([each.size for each in arrays])
    return [part.view(each.shape) for part, each in zip(parts, arrays, strict=True)]
