"""Where a log's rows came from, and what became of them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Input:
    """One file or DataFrame."""

    name: str
    size: int  # its rows, after lists or a matrix have been unpacked
    index: pd.Index | None = None  # a DataFrame's own
    packed_rows: NDArray | None = None  # for each unpacked row, the table's row that held it


@dataclass(frozen=True)
class Provenance:
    inputs: tuple[Input, ...] = ()
    paths: tuple[Path, ...] = ()  # every file that was read, metadata included
    counts: dict[str, int] = field(default_factory=dict)  # read = kept + merged + dropped
    units: dict[str, str] = field(default_factory=dict)  # of the time and the response time
    joins: dict[str, str] = field(default_factory=dict)  # each metadata file's key
    unused: tuple[str, ...] = ()  # columns
    numbered: bool = False  # the students have no ids, only their places in a file


def locate(inputs: tuple[Input, ...], rows: NDArray) -> tuple[NDArray, NDArray]:
    """For rows counted through all the inputs: which input has each, and where."""
    if len(inputs) == 1:
        return np.zeros(len(rows), np.int8), rows
    starts = np.cumsum([0, *(each.size for each in inputs)])
    which = starts.searchsorted(rows, "right") - 1
    return which, rows - starts[which]
