"""Large CPU buffers that are used again from one training step to the next.

Having the operating system fault in and zero a fresh tape takes about as long as filling it.
Big spares are marked free, so the system takes their pages back whenever it needs them.
"""

import math
import mmap
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

SMALLEST = 1 << 18  # floats; malloc serves smaller buffers well
KEPT_BYTES = 1 << 24  # up to this size, marking a buffer free costs more time than it is worth
_spares: defaultdict[int, deque[mmap.mmap]] = defaultdict(lambda: deque(maxlen=6))


def empty(shape: Sequence[int]) -> Tensor:
    size = 1 << max((4 * math.prod(shape) - 1).bit_length(), 21)  # untouched pages cost nothing
    try:
        pages = _spares[size].pop()
    except IndexError:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        _advise(pages, "MADV_HUGEPAGE")
    array = np.ndarray(shape, np.float32, pages)
    weakref.finalize(array, _release, pages).atexit = False
    return torch.from_numpy(array)


def _release(pages: mmap.mmap) -> None:
    if len(pages) > KEPT_BYTES:
        _advise(pages, "MADV_FREE")
    _spares[len(pages)].append(pages)


def _advise(pages: mmap.mmap, advice: str) -> None:
    with suppress(AttributeError, OSError):  # not every system takes every piece of advice
        pages.madvise(getattr(mmap, advice))
