"""Puts each student's rows in order: by time, then by the order column, then as the file has them.

Outcomes play no part.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import alike_rows, run_heads, run_starts
from ktfast.data import provenance
from ktfast.data.log import NO_OUTCOME
from ktfast.data.readers.formats import key
from ktfast.data.readers.rows import Rows
from ktfast.errors import KtfastError


def sorting_roles(rows: Rows) -> list[str]:
    return [role for role in ("time", "order") if role in rows.columns]


def sort(rows: Rows) -> None:
    columns = rows.columns
    _group_by_student(rows)
    roles = sorting_roles(rows)
    if not roles and not rows.own_students:
        rows.notes.append("there is no time or order column, so answers are taken in file order")
    if "time" in roles:
        _refuse_durations(rows)
    _reverse_newest_first(rows, roles)
    for role in roles:
        _borrow_missing(rows, role)
    before = [columns["student"].codes]
    for role in roles:
        starts = run_starts(*before)
        falls = np.flatnonzero(~starts[1:] & (columns[role][1:] < columns[role][:-1])) + 1
        if len(falls) and role == "order" and _order_restarts(rows, starts, falls):
            name = rows.source["order"]
            rows.notes.append(f"column {name!r} starts again within a student, so it is not used")
            rows.forget("order")
            break
        if len(falls):
            del falls
            _sort_within(rows, starts, columns[role])
        before = [columns["student"].codes, columns[role]]


def _group_by_student(rows: Rows) -> None:
    students = rows.columns["student"].codes
    if (students[1:] < students[:-1]).any():
        # With the row in its low bits, a plain sort is stable, and far faster than an argsort.
        packed = students.astype(np.int64) << 32
        packed += np.arange(len(packed), dtype=np.uint32)
        packed.sort()
        packed &= (1 << 32) - 1
        rows.select(packed)


def _sort_within(rows: Rows, starts: NDArray[np.bool_], values: NDArray) -> None:
    """Sorts each run by `values`, a few thousand rows at a time, which stays in the cache."""
    heads = np.append(np.flatnonzero(starts), len(rows))
    cuts = np.unique(np.append(heads[heads.searchsorted(range(0, len(rows), 1 << 12))], len(rows)))
    order = np.empty(len(rows), np.int64)
    for start, stop in pairwise(cuts):
        runs = starts[start:stop].cumsum(dtype=np.uint16)  # which NumPy sorts by radix
        order[start:stop] = start + np.lexsort([values[start:stop], runs])
    rows.select(order)


def _borrow_missing(rows: Rows, role: str) -> None:
    columns, unknown = rows.columns, pd.isna(rows.columns[role])
    if unknown.any():
        rows.note(
            int(unknown.sum()),
            f"{{}} rows have no {role}; each takes that of the student's row before",
        )
        students = columns["student"].codes
        filled = _filled(columns[role], students)
        if (asked := columns["correct"] == NO_OUTCOME).any():  # a question lends nothing to answers
            filled[~asked] = _filled(columns[role][~asked], students[~asked])
            if role == "time":
                columns["undated"] = unknown & asked
        columns[role] = filled
        columns["borrowed"] = unknown | columns.get("borrowed", False)


def _filled(values: NDArray, students: NDArray) -> NDArray:
    filled = pd.Series(values).groupby(students).ffill().groupby(students).bfill()
    return filled.fillna(0).to_numpy(copy=True)


def _steps(values: NDArray, starts: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """From each row to the next of its run: whether the value rises, and whether it falls."""
    return ~starts[1:] & (values[1:] > values[:-1]), ~starts[1:] & (values[1:] < values[:-1])


def _refuse_durations(rows: Rows) -> None:
    """A bare `time` that is small and goes up and down at random may be how long answers took."""
    reading, times = rows.reading, rows.columns["time"]
    *date, name = reading.columns["time"]
    if key(name) != "time" or reading.options.time or reading.same_columns("time"):
        return
    keys, small = [rows.columns["student"].codes], times < 1e6
    if date:
        keys, small = [*keys, times // 86400], times % 86400 < 3600
    rises, falls = map(np.count_nonzero, _steps(times, run_starts(*keys)))
    if small.mean() > 0.5 and min(rises, falls) > max(rises / 3, falls / 3, 2):
        remedy = f"--time {date[0]}" if date else f"--time {name} or --response-time {name}"
        raise KtfastError(
            f"{rows.name}: column {name!r} may be when each answer came or how long it took; pass "
            + remedy
        )


def _reverse_newest_first(rows: Rows, roles: list[str]) -> None:
    """In a file whose clock runs backwards, so do the rows that share a time."""
    reading, inputs = rows.reading, rows.provenance.inputs
    files = provenance.locate(inputs, rows.columns["row"])[0]
    starts = run_starts(rows.columns["student"].codes, files)
    stated = reading.get("file_order")
    usual = stated or reading.assumed_before("file_order")
    backwards = np.full(len(inputs), usual == "newest-first")
    if roles and stated is None:
        rises, falls = (
            np.bincount(files[1:][steps], minlength=len(inputs))
            for steps in _steps(rows.columns[roles[0]], starts)
        )
        # A file that shows too little goes by all of them, and failing that by the saved reading.
        if rises.any() or falls.sum() > 1:
            backwards[:] = falls.sum() > max(9 * int(rises.sum()), 1)
            reading.assumed["file_order"] = "newest-first" if backwards[0] else "oldest-first"
        backwards = np.where((rises > 0) | (falls > 1), falls > 9 * rises, backwards)
    if backwards.any():
        bounds = np.append(np.flatnonzero(starts), len(rows))
        order = np.arange(len(rows))
        mirrored = (bounds[:-1] + bounds[1:] - 1).repeat(np.diff(bounds)) - order
        rows.select(np.where(backwards[files], mirrored, order))
        if roles and stated is None and not (starts | run_starts(rows.columns[roles[0]])).all():
            rows.notes.append("the newest rows come first, so ties are read from the bottom up")


def _order_restarts(rows: Rows, starts: NDArray[np.bool_], falls: NDArray) -> bool:
    """Whether the order column numbers the questions of each quiz, and not a whole history.

    `starts` marks the runs that it would sort, and `falls` the rows where it goes down.
    """
    columns, reading = rows.columns, rows.reading
    if rows.layout.order_is_id or reading.is_named("order"):
        return False
    order, heads = columns["order"], run_heads(starts)
    first, _ = alike_rows(heads, pd.factorize(order)[0])
    # A number that comes again for the same item is just a further skill of one answer.
    ids = columns["item" if "item" in columns else "skill"].codes
    if np.count_nonzero(ids != ids[first]) < len(rows) / 10:
        return False
    from_the_start = np.mean(order[falls] == order[heads[falls]]) >= 0.9
    if from_the_start and "item" in columns:
        return True
    if from_the_start or "item" in columns:
        name = rows.source["order"]
        rows.refuse(
            falls[0],
            f"column {name!r} goes back, and gives different questions the same number; pass "
            f"--order {name} to sort by it, or --order '' to keep the file's order",
        )
    return False
