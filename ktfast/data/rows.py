"""A source's rows, parsed but still in file order and unmerged."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from ktfast.data import times, values
from ktfast.data.formats import Format, key
from ktfast.data.options import ROLES, ReadOptions
from ktfast.data.values import Column
from ktfast.errors import KtfastError

_MILLISECONDS = re.compile(r"(^|[\W_])[mM][sS]([\W_]|$)|[a-z]Ms$|[mM]illis")


@dataclass
class Rows:
    name: str
    layout: Format
    columns: dict[str, Any]  # by role: a Categorical for ids, an array otherwise
    source: dict[str, str]
    notes: list[str] = field(default_factory=list)
    in_blocks: bool = False  # a sequence file: its students are its own, and keep their order

    def __len__(self) -> int:
        return len(self.columns["correct"])

    def select(self, rows: NDArray) -> None:
        for role in self.columns:
            self.columns[role] = self.columns[role][rows]

    def note(self, count: int, text: str) -> None:
        if count:
            self.notes.append(text.format(f"{count:,}"))

    def drop(self, rows: NDArray[np.bool_], why: str) -> None:
        if rows.any():
            self.note(int(rows.sum()), f"dropped {{}} rows that {why}")
            self.select(~rows)


def parse(name: str, layout: Format, found: dict[str, list[Column]], options: ReadOptions) -> Rows:
    """Empties `found` as it goes, so that a large file is not held twice."""
    source = {
        role: " + ".join(column.name for column in found[role]) for role in ROLES if role in found
    }
    rows = Rows(name, layout, {}, {"format": layout.name} | source)
    for role in sorted(found, key=lambda role: role != "time"):
        rows.columns[role] = _parse_role(role, found.pop(role), rows, options)
        pa.default_memory_pool().release_unused()
    return rows


def _parse_role(role: str, parts: list[Column], rows: Rows, options: ReadOptions) -> Any:
    column, layout = parts[0], rows.layout
    if role == "student":
        return values.text(column.cells)
    if role in ("item", "skill"):
        ids = [values.text(part.cells, layout.missing) for part in parts]
        if role == "item":
            return values.join(ids, " / ")
        skills = values.join(ids, values.SKILL_JOINER)
        if layout.paper_joins_skills and "paper" in options.filters:
            return skills
        chosen = options.skill_separator and re.escape(options.skill_separator)
        return values.skill_sets(skills, chosen or layout.separators.get(key(column.name)))
    if role == "correct":
        correct, partial = values.outcomes(column, options.pass_mark)
        rows.note(
            partial, "{} rows have partial credit; short of --pass-mark it counts as incorrect"
        )
        return correct
    unit = "ms" if _MILLISECONDS.search(column.name) else None
    if role == "time":
        if len(parts) > 1:  # a date and a time of day, unless the time has its own date
            date, clock = (values.text(part.cells) for part in parts)
            alone = not clock.categories.str.match(r"\d{1,2}:").any()
            joined = (
                clock
                if alone
                else values.join(
                    [values.rename(date, date.categories.str.removesuffix(" 00:00:00")), clock], " "
                )
            )
            column = Column(
                rows.source["time"],
                pa.chunked_array([pa.array(joined).cast(pa.string())]),
                column.place,
            )
        return times.seconds(column, options, unit)
    if role == "order":
        exact = (
            values.cast(column.cells, pa.int64())
            if not pa.types.is_floating(column.cells.type)
            else None
        )
        if exact is not None and not exact.null_count:
            return exact.to_numpy()
    advice = f"a number; name another column with --{role.replace('_', '-')}, or '' for none"
    numbers = values.numbers(column, values.ACTIONS if role == "first_action" else None, advice)
    if role == "order":
        return numbers
    measure = (numbers / 1000 if role == "response_time" and unit else numbers).astype(np.float32)
    rows.note(
        int((measure < 0).sum()), f"{{}} rows have a negative {column.name}, taken as unknown"
    )
    measure[measure < 0] = np.nan
    return measure


def concatenate(files: Sequence[Rows]) -> Rows:
    """A student's id means the same student in every table, but not across sequence files."""
    first = files[0]
    if len(files) == 1:
        return first
    for other in files[1:]:
        if other.columns.keys() != first.columns.keys():
            differing = ", ".join(sorted(other.columns.keys() ^ first.columns.keys()))
            raise KtfastError(
                f"{first.name} and {other.name} cannot be read together: only one has {differing}"
            )
    seen = pd.Index([], dtype=str)
    for number, rows in enumerate(files, 1):
        names = rows.columns["student"].categories
        if rows.in_blocks:
            names = names.where(~names.isin(seen), names + f" (file {number})")
            rows.columns["student"] = values.rename(rows.columns["student"], names)
        seen = seen.append(names)
    columns = {}
    for role in list(first.columns):
        parts = [
            rows.columns[role] if role == "student" else rows.columns.pop(role) for rows in files
        ]
        columns[role] = (
            union_categoricals if isinstance(parts[0], pd.Categorical) else np.concatenate
        )(parts)
    notes = [f"{rows.name}: {note}" for rows in files for note in rows.notes]
    return Rows(
        ", ".join(rows.name for rows in files),
        first.layout,
        columns,
        first.source,
        notes,
        first.in_blocks,
    )
