"""Moves arrays to a device without waiting for it, and several in one transfer."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ALIGNMENT = 64  # bytes, at which each array starts


class Sent(np.ndarray):
    """An array that `to_device` need not move, as it has gone with others already."""

    tensor: Tensor | None = None  # not passed on to views and results

    @classmethod
    def of(cls, array: NDArray, tensor: Tensor) -> "Sent":
        sent = array.view(cls)
        sent.tensor = tensor
        return sent


def to_device(array: NDArray | Tensor, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    if isinstance(array, Sent) and array.tensor is not None and array.tensor.device == device:
        return array.tensor
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    # Apple's GPUs would read the array after it has been freed.
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))


def upload(arrays: Sequence[NDArray], device: torch.device) -> tuple[Tensor, ...]:
    """`to_device` for each, in one transfer."""
    if device.type == "cpu" or len(arrays) < 2:
        return tuple([to_device(each, device) for each in arrays])
    parts = [torch.from_numpy(np.require(each, requirements=["C", "W"])) for each in arrays]
    starts = np.cumsum([0, *(-(-each.nbytes // ALIGNMENT) * ALIGNMENT for each in parts)]).tolist()

    def views(buffer: Tensor) -> list[Tensor]:
        return [
            buffer[start : start + part.nbytes].view(part.dtype).view(part.shape)
            for start, part in zip(starts, parts, strict=False)
        ]

    packed = torch.empty(
        starts[-1], dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda"
    )
    for place, part in zip(views(packed), parts, strict=True):
        place.copy_(part)
    # With a version of its own, one that is changed in place does not spoil the others' gradients.
    return tuple(each.data for each in views(to_device(packed, device)))
