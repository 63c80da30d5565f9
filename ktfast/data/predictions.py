"""Lays a value for each answer out in the order of the input, with a key to its row."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import keep_rows
from ktfast.data import provenance
from ktfast.data.log import NO_OUTCOME, Log, shown_times


def in_input_order(log: Log, probability: NDArray) -> pd.DataFrame:
    """student, item, skill, correct, probability; then time, file and row, where they apply."""
    columns: dict[str, Any] = {**log.ids(), "correct": log.correct, "probability": probability}
    found = {"time": log.measures_for_a_model().get("time"), "row": log.rows}
    columns |= {name: each for name, each in found.items() if each is not None}
    keep_rows(columns, _input_order(log).astype(np.intp))
    columns["correct"] = columns["correct"].astype(np.int64)
    if (blank := columns["correct"] == NO_OUTCOME).any():
        columns["correct"] = pd.arrays.IntegerArray(columns["correct"], blank)
    if "time" in columns:
        columns["time"] = shown_times(columns["time"], log.reading)
    if log.rows is None:
        return pd.DataFrame(columns, copy=False)

    inputs = log.provenance.inputs
    files, rows = provenance.locate(inputs, columns.pop("row"))
    cuts = files.searchsorted(np.arange(len(inputs) + 1)) if len(inputs) > 1 else [0, len(rows)]
    labels = []
    for each, start, stop in zip(inputs, cuts[:-1], cuts[1:], strict=True):
        if each.packed_rows is not None:
            rows[start:stop] = each.packed_rows.take(rows[start:stop])
        if each.index is not None:
            labels.append(each.index[rows[start:stop]])
    if len(inputs) > 1:
        names = [
            each.name if each.index is None else f"DataFrame {number}"
            for number, each in enumerate(inputs)
        ]
        columns["file"] = pd.Categorical(names)[files]
    index = pd.Index(rows) if len(inputs) == 1 else None
    if len(labels) == len(inputs):
        index = labels[0].append(labels[1:])
        # A level that is a column too could not be grouped or sorted by.
        index = index.set_names([None if name in columns else name for name in index.names])
    return pd.DataFrame(columns | {"row": rows}, index, copy=False)


def _input_order(log: Log) -> NDArray:
    """This needs no sort, unless `Log.take` has repeated a student."""
    answers = np.arange(len(log), dtype=np.int32)
    if log.rows is None:
        return answers
    at_row = np.full(int(log.rows.max()) + 1, -1, np.int32)
    at_row[log.rows] = answers
    order = at_row[at_row >= 0]
    return order if len(order) == len(log) else np.argsort(log.rows, kind="stable")
