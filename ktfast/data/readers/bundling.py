"""Finds the answers that were submitted together, and so must not see each other's outcomes."""

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import alike_rows
from ktfast.data.readers import agreement, ordering
from ktfast.data.readers.clocks import Clock, moment_starts
from ktfast.data.rows import Rows


def together(rows: Rows, clock: Clock) -> NDArray[np.bool_] | None:
    """Marks each answer that came with the one before it: in one bundle, or at one instant."""
    found = np.zeros(len(rows), bool)
    if "bundle" in rows.columns:
        _gather_bundles(rows)
        bundles = rows.columns["bundle"]
        found[1:] = (bundles[1:] == bundles[:-1]) & (bundles[1:] >= 0)
        students = rows.columns["student"].codes
        found[1:] &= students[1:] == students[:-1]
    if clock:
        tied = ~moment_starts(rows, "time") & ~rows.columns.get("borrowed", np.False_)
        if _ties_are_together(rows, clock, tied & ~found):
            found |= tied
    rows.note(
        int(found.sum()),
        "{} answers were submitted together with the one before, and are predicted without it",
    )
    return found if found.any() else None


def _gather_bundles(rows: Rows) -> None:
    """Where only the file orders the answers of a moment, a bundle's may lie apart."""
    if roles := ordering.sorting_roles(rows):
        starts, bundles = moment_starts(rows, *roles), rows.columns["bundle"]
        if (~starts[1:] & (bundles[1:] != bundles[:-1])).any():
            first = np.where(
                bundles < 0, np.arange(len(rows)), alike_rows(starts.cumsum(), bundles)[0]
            )
            rows.select(np.argsort(first, kind="stable"))


def _ties_are_together(rows: Rows, clock: Clock, tied: NDArray[np.bool_]) -> bool:
    reading = rows.reading
    if choice := reading.get("ties"):
        return bool(choice == "together")
    if clock == Clock.SUB_SECOND or reading.assumed_before("ties"):
        return bool(reading.assume("ties", "together"))
    later, correct = np.flatnonzero(tied), rows.columns["correct"]
    are_common = len(later) >= len(rows) / 10  # a tutor may fill in the odd step by itself
    if are_common and agreement.too_seldom_differ(correct[later], correct[later - 1]):
        rows.refuse(
            later[0],
            f"{len(later):,} answers like this one share their time with the one before, and "
            "nearly all have its outcome, as if they were submitted together; pass --ties together "
            "if so, or --ties sequence if they came one after another",
        )
    if are_common and clock == Clock.SECONDS:
        rows.note(
            len(later),
            "{} answers share their second with the one before, and are read as coming after it; "
            "if they were submitted together, pass --ties together",
        )
    return False
