"""Finds the answers that were submitted together, and so must not see each other's outcomes."""

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import alike_rows, run_heads, run_starts
from ktfast.data.readers import agreement, ordering
from ktfast.data.readers.clocks import Clock, moment_starts
from ktfast.data.readers.rows import Rows


def _tied(rows: Rows) -> NDArray[np.bool_]:
    return ~moment_starts(rows, "time") & ~rows.columns.get("borrowed", np.False_)


def _ties_are_together(rows: Rows, clock: Clock) -> bool:
    reading = rows.reading
    if "time" not in rows.columns:
        return False
    if choice := reading.get("ties"):
        return bool(choice == "together")
    if clock == Clock.SUB_SECOND or reading.assumed_before("ties"):
        return bool(reading.assume("ties", "together"))
    return False


def joins(rows: Rows, clock: Clock) -> NDArray[np.bool_]:
    """Marks each row that came with the one before it: in one bundle, or at one instant."""
    found = _tied(rows) if _ties_are_together(rows, clock) else np.zeros(len(rows), bool)
    if (bundles := rows.columns.get("bundle")) is not None:
        found |= ~run_starts(rows.columns["student"].codes, bundles.codes) & (bundles.codes >= 0)
    return found


def gather(rows: Rows) -> None:
    """Brings a bundle's rows side by side, where nothing but the file orders them."""
    columns, roles = rows.columns, ordering.sorting_roles(rows)
    starts, bundles = moment_starts(rows, *roles), columns["bundle"].codes
    runs = starts | run_starts(bundles)
    if not (runs & ~starts).any():
        return
    first = np.where(bundles < 0, np.arange(len(rows)), alike_rows(starts.cumsum(), bundles)[0])
    apart = (first < run_heads(runs)) & (bundles >= 0)
    if not apart.any():
        return
    # A bundle that comes again with the same questions is being retaken.
    asked_before = alike_rows(first, columns["item" if "item" in columns else "skill"].codes)[1] > 0
    if asked_before[apart].mean() < 0.9:
        rows.select(np.argsort(first, kind="stable"))


def together(rows: Rows, clock: Clock) -> NDArray[np.bool_] | None:
    """`joins` for the merged answers, or None if there is no bundle."""
    found = joins(rows, clock)
    if clock and rows.reading.get("ties") is None:
        _check_sequence(rows, clock, np.flatnonzero(_tied(rows) & ~found))
    rows.note(
        int(found.sum()),
        "{} answers were submitted together with the one before, and are predicted without it",
    )
    return found if found.any() else None


def _check_sequence(rows: Rows, clock: Clock, later: NDArray) -> None:
    """`later` are the answers that share a time with the one before, and are taken to follow it."""
    if len(later) < len(rows) / 10:  # a tutor may fill in the odd step by itself
        return
    correct = rows.columns["correct"]
    if agreement.too_seldom_differ(correct[later], correct[later - 1]):
        rows.refuse(
            later[0],
            f"{len(later):,} answers like this one share their time with the one before, and "
            "nearly all have its outcome, as if they were submitted together; pass --ties together "
            "if so, or --ties sequence if they came one after another",
        )
    if clock == Clock.SECONDS:
        rows.note(
            len(later),
            "{} answers share their second with the one before, and are read as coming after it; "
            "if they were submitted together, pass --ties together",
        )
