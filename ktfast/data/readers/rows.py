"""Parsed rows on their way to being a log, with an account of those that have gone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from ktfast.arrays import keep_rows
from ktfast.data.log import NO_OUTCOME
from ktfast.data.measures import MEASURES
from ktfast.data.provenance import Provenance
from ktfast.data.readers import values
from ktfast.data.readers.formats import Format
from ktfast.data.readers.reading import Reading
from ktfast.errors import KtfastError


@dataclass
class Rows:
    name: str
    layout: Format
    reading: Reading
    place: Callable[[int], str]  # of a row of the input
    provenance: Provenance
    # By role: a Categorical for ids, and an array otherwise. "row" is the place in the input.
    columns: dict[str, Any]
    source: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    own_students: bool = False  # see Table
    merged: int = 0
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.columns["row"])

    @property
    def size(self) -> int:
        """How many rows there were at first."""
        return sum(each.size for each in self.provenance.inputs)

    def select(self, rows: NDArray) -> None:
        keep_rows(self.columns, rows)

    def forget(self, role: str) -> Any:
        """Takes out a column that turns out to say nothing."""
        if name := self.source.pop(role, None):
            self.provenance = replace(self.provenance, unused=(*self.provenance.unused, name))
        return self.columns.pop(role)

    def note(self, count: int, text: str) -> None:
        if count:
            self.notes.append(text.replace("{}", f"{count:,}", 1))

    def drop(self, reasons: dict[str, NDArray[np.bool_]]) -> None:
        """Counts each marked row under the first reason that marks it."""
        kept = np.ones(len(self), bool)
        for why, marked in reasons.items():
            count = int(np.count_nonzero(marked & kept))
            self.note(count, f"dropped {{}} rows that {why}")
            self.dropped += count
            kept &= ~marked
        if not kept.all():
            self.select(kept)

    def refuse(self, row: int, why: str) -> NoReturn:
        raise KtfastError(f"{self.place(int(self.columns['row'][row]))}: {why}")


def stacked(several: Sequence[Rows]) -> dict[str, Any]:
    """Their columns, one after another. Each gives its own up, so that none is held twice."""
    columns = {}
    for role in list(several[0].columns):
        parts = [rows.columns.pop(role) for rows in several]
        joined = union_categoricals if isinstance(parts[0], pd.Categorical) else np.concatenate
        columns[role] = joined(parts)
    return columns


def concatenate(files: Sequence[Rows]) -> Rows:
    """A student's id means the same student in every table, unless a file has its own students."""
    first = files[0]
    if len(files) == 1:
        return first
    measured = [name for name in MEASURES if any(name in rows.columns for rows in files)]
    for rows in files:
        if rows.reading.keeps_questions and (rows.columns["correct"] == NO_OUTCOME).all():
            for name in (name for name in measured if not MEASURES[name].before):
                rows.columns.setdefault(name, np.full(len(rows), np.nan, MEASURES[name].dtype))
    for other in files[1:]:
        if other.columns.keys() != first.columns.keys():
            differing = ", ".join(sorted(other.columns.keys() ^ first.columns.keys()))
            raise KtfastError(
                f"{first.name} and {other.name} cannot be read together: only one has {differing}"
            )
        first.reading.settled = other.reading.settled | first.reading.settled
    starts = np.cumsum([0, *(rows.size for rows in files)])
    seen: set[str] = set()
    for number, rows in enumerate(files, 1):
        rows.columns["row"] = rows.columns["row"] + int(starts[number - 1])
        names = rows.columns["student"].categories
        if rows.own_students:
            names = [f"{name} (file {number})" if name in seen else name for name in names]
            rows.columns["student"] = values.rename(rows.columns["student"], names)
        seen.update(names)
    columns = stacked(files)

    def place(row: int) -> str:
        which = int(starts.searchsorted(row, "right")) - 1
        return files[which].place(row - starts[which])

    provenance = replace(
        first.provenance,
        inputs=tuple(each for rows in files for each in rows.provenance.inputs),
        unused=tuple(dict.fromkeys(name for rows in files for name in rows.provenance.unused)),
    )
    return replace(
        first,
        name=", ".join(rows.name for rows in files),
        place=place,
        provenance=provenance,
        columns=columns,
        notes=[f"{rows.name}: {note}" for rows in files for note in rows.notes],
        dropped=sum(rows.dropped for rows in files),
    )
