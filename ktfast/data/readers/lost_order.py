"""Refuses a file whose rows were rearranged, where only the file could say which came first."""

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import run_starts
from ktfast.data.readers import agreement, ordering
from ktfast.data.readers.clocks import Clock, moment_starts
from ktfast.data.readers.rows import Rows
from ktfast.errors import KtfastError

SAMPLE = 200_000  # rows


def refuse(rows: Rows, clock: Clock) -> None:
    """For rows that have been sorted, merged and bundled."""
    columns = rows.columns
    undecided = ~moment_starts(rows, *ordering.sorting_roles(rows))
    undecided &= ~columns.get("together", np.False_)
    if np.count_nonzero(undecided) <= len(rows) / 100:
        return
    in_file = np.lexsort([columns["row"][:SAMPLE], columns["student"].codes[:SAMPLE]])
    if rows.reading.get("file_order") is None:
        _refuse_sorted_by_outcome(rows, in_file)
    is_settled = rows.reading.get("ties") or rows.reading.get("skill_rows")
    if clock == Clock.COARSE and not (is_settled or columns.keys() & {"item", "order", "bundle"}):
        _refuse_scattered_ties(rows, in_file)


def _refuse_sorted_by_outcome(rows: Rows, in_file: NDArray) -> None:
    """Within each student, or within their skills or times."""
    columns = rows.columns
    students, correct = columns["student"].codes[in_file], columns["correct"][in_file]
    keys = [students]
    if "skill" in columns:
        keys.append(columns["skill"].codes[in_file])
    if "time" in columns:
        keys.append(columns["time"][in_file])
    if any(agreement.are_sorted(correct, run_starts(students, key)) for key in keys):
        raise KtfastError(
            f"{rows.name} seems to be sorted by outcome, so each answer would give the next away, "
            "and no column says in which order they came; export it in its first order, name a "
            "column with --time or --order, or pass --file-order oldest-first if this is the order"
        )


def _refuse_scattered_ties(rows: Rows, in_file: NDArray) -> None:
    """With no items, an answer's copies and further skills show only when side by side."""
    keys = rows.columns["student"].codes, rows.columns["time"]
    moments, pieces = (
        np.count_nonzero(run_starts(*(key[order] for key in keys)))
        for order in (slice(SAMPLE), in_file)
    )
    if pieces - moments > len(in_file) / 50:
        raise KtfastError(
            f"{rows.name} has no items, and a student's rows with one time are scattered, so "
            "nothing shows their order or which of them are one answer; pass --ties together to "
            "predict each without the others, or --ties sequence if they are separate answers in "
            "the file's order"
        )
