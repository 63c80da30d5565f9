"""Sends several arrays of indices to a batch's device in one piece."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ktfast.models.batch import Batch


def together(batch: Batch, *arrays: NDArray) -> tuple[Tensor, ...]:
    joined = batch.tensor(np.concatenate(arrays, dtype=np.int64))
    return joined.split_with_sizes([len(each) for each in arrays])
