"""What a log's time column can tell apart."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import run_starts
from ktfast.data.readers.rows import Rows


class Clock(IntEnum):
    NONE = 0
    COARSE = 1  # minutes or days: a student gives many answers at one time
    SECONDS = 2
    SUB_SECOND = 3  # rows share a time only if they were submitted together


def resolution(rows: Rows) -> Clock:
    """One time for everyone, such as that of an export, is no clock unless a model reads it so."""
    times, reading = rows.columns.get("time"), rows.reading
    if times is None:
        return Clock.NONE
    students = rows.columns["student"].codes
    for_everyone = np.nanmin(times) == np.nanmax(times) and students.min() < students.max()
    if for_everyone and not (reading.same_columns("time") or reading.options.ties):
        return Clock.NONE
    distinct = times[run_starts(times) & ~np.isnan(times)]
    whole = distinct.round()
    in_days = rows.provenance.units["time"] in ("days", "spreadsheet")  # their fractions are noise
    if not in_days and 4 * np.count_nonzero(distinct != whole) > len(distinct):
        return Clock.SUB_SECOND
    return Clock.SECONDS if 2 * np.count_nonzero(whole % 60) > len(whole) else Clock.COARSE


def moment_starts(rows: Rows, *roles: str) -> NDArray[np.bool_]:
    """Where the student, or one of those columns, changes. A borrowed time is not the same time."""
    keys = [rows.columns[role] for role in (*roles, "borrowed") if role in rows.columns]
    return run_starts(rows.columns["student"].codes, *keys)


def never_moves(rows: Rows) -> bool:
    """Whether some student has several answers, but none has two times."""
    students = run_starts(rows.columns["student"].codes)
    return not students.all() and not (run_starts(rows.columns["time"]) & ~students).any()
