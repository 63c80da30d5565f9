"""Reads a table with a row for each answer, or for each skill of one, into parsed rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ktfast.data.log import NO_OUTCOME
from ktfast.data.measures import MEASURES
from ktfast.data.options import ROLES, flag
from ktfast.data.provenance import Input, Provenance
from ktfast.data.readers import columns, features, metadata, questions, roles, times, values
from ktfast.data.readers.formats import TOTALS, Format, Keep, key
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.rows import Rows
from ktfast.data.readers.sources import open_table
from ktfast.data.readers.table import Columns, Table
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError

_VARIED = ("order", *(name for name, each in MEASURES.items() if each.varied))
_COMPARED = ("student", "item", "skill", "time")  # their first candidate may prove useless


def read(table: Table, reading: Reading) -> Rows:
    layout, joins = table.layout or columns.recognise(table.header), {}
    for path in reading.options.metadata:
        other = open_table(Path(path), reading)
        table, joins[str(path)] = metadata.joined(table, other, layout, reading)
    candidates = {
        role: found if role in _COMPARED else found[:1]
        for role, found in columns.choose(table.header, reading, layout, table.name).items()
    }
    filters = _filters(table, layout, reading)
    further = features.positions(table, reading, candidates)
    wanted = {role: {i for each in found for i in each} for role, found in candidates.items()}
    varied = {i for role in _VARIED for i in wanted.get(role, ())} | {*further.values()}
    cells = table.read(sorted(varied.union(filters.values(), *wanted.values())), varied)
    chosen = {role: _pick(role, found, table, cells, reading) for role, found in candidates.items()}
    rows = _describe(table, layout, reading, chosen, len(cells[chosen["student"][0]]))
    chosen |= {features.role_of(name): [i] for name, i in further.items()}
    used = {*filters.values()}.union(*chosen.values())
    unused = [name.strip() for i, name in enumerate(table.header) if i not in used]
    rows.provenance = replace(
        rows.provenance, joins=joins, unused=(*filter(None, unused), *table.unread)
    )

    rows.columns["student"] = roles.ids(_column(table, cells, chosen["student"][0], reading))
    if positions := chosen.get("correct") or chosen.get("answer"):
        outcome = cells[positions[0]]
    else:
        outcome = cells[chosen["student"][0]]  # so that a row without a student counts as empty
        rows.columns["correct"] = np.full(len(rows), NO_OUTCOME, np.int8)
        if spare := rows.provenance.unused:
            rows.notes.append(
                "no outcome column is recognised, so each row is a question and none sees another; "
                f"if it is among {columns.listed(spare)}, name it with --correct"
            )
    _refuse_totals(table, rows.columns["student"])
    rows.drop(_unwanted(rows.columns["student"], outcome, filters, cells))
    del outcome, chosen["student"]
    found = _kept_columns(table, cells, chosen, rows)
    del cells
    features.parse(rows, {name: found.pop(features.role_of(name))[0] for name in further})
    roles.parse(rows, found)
    questions.drop_unwanted(rows)
    return rows


def _column(table: Table, cells: Columns, position: int, reading: Reading) -> Column:
    name = table.header[position].strip()
    return Column(name, cells[position], table.place, reading, table.separator == ";")


def _kept_columns(
    table: Table, cells: Columns, chosen: dict[str, list[int]], rows: Rows
) -> dict[str, list[Column]]:
    """Rows that were dropped, such as lectures, may hold what cannot be parsed."""
    if rows.dropped:
        kept, place = rows.columns["row"], table.place
        table = replace(table, place=lambda row: place(int(kept[row])))
        mask = np.zeros(rows.size, bool)
        mask[kept] = True
        for i in {i for positions in chosen.values() for i in positions}:
            cells[i] = cells[i].filter(mask)
    return {
        role: [_column(table, cells, i, rows.reading) for i in positions]
        for role, positions in chosen.items()
    }


def _distinct(cells: pa.ChunkedArray) -> int:
    """0, 1, or 2 for more."""
    few = len(values.text(cells.slice(0, 1000)).categories)
    return min(few if few > 1 else len(values.text(cells).categories), 2)


def _pick(
    role: str, candidates: list[list[int]], table: Table, cells: Columns, reading: Reading
) -> list[int]:
    """The first candidate that says something. A bare `time` may be how long an answer took."""

    def worth(positions: list[int]) -> int:
        last = _column(table, cells, positions[-1], reading)
        if role == "time" and key(last.name) == "time":
            fits = times.are_times_of_day(last) if len(positions) > 1 else times.are_dates(last)
            if not fits:
                return -len(positions)
        distinct = max(_distinct(cells[i]) for i in positions)
        return min(distinct, 1) if role == "student" else distinct

    if len(candidates) == 1:
        return candidates[0]
    best = max(candidates, key=worth)
    passed_over = [i for i in candidates[0] if i not in best and key(table.header[i]) != "date"]
    if passed_over:
        table.notes.append(
            f"column {table.header[passed_over[0]]!r} does not tell the {role}, so "
            f"{table.header[best[0]]!r} is used; name another with {flag(role)}"
        )
    return best


def _describe(
    table: Table, layout: Format, reading: Reading, chosen: dict[str, list[int]], size: int
) -> Rows:
    """Rows that know their source and its columns, and as yet hold only their own places."""
    names = {role: [table.header[i].strip() for i in chosen[role]] for role in chosen}
    left_out: dict[str, list[str]] = {
        role: []
        for role in ROLES
        if role not in chosen
        and [] in (columns.named(reading.options, role), reading.saved_columns.get(role))
    }
    reading.columns = names | left_out
    source = {"format": reading.settle("format", layout.name)}
    source |= {role: " + ".join(each) for role, each in names.items()}
    for role in "item", "skill", "correct":
        if role in names and role in reading.saved.get("named", ()) and not reading.is_named(role):
            before = reading.saved_columns[role][0]
            table.notes.append(f"there is no column {before!r}, so {source[role]!r} is used")
    inputs = [Input(*part) for part in table.parts] or [
        Input(table.name, size, table.index, table.packed_rows)
    ]
    return Rows(
        table.name,
        layout,
        reading,
        table.place,
        Provenance(tuple(inputs), numbered=table.numbered),
        {"row": np.arange(size, dtype=np.int32)},
        source,
        list(table.notes),
        table.own_students,
    )


def _filters(table: Table, layout: Format, reading: Reading) -> dict[Keep, int]:
    """Each filter in force, with the position of its column."""
    names: Sequence[str] = reading.options.filters
    if not names and reading.saved.get("format") == layout.name:
        names = reading.saved.get("filters", ())
    found = {
        keep: at[0] for keep in layout.always if (at := columns.find(table.header, keep.columns))
    }
    for name in reading.settle("filters", [*filter(None, names)]):
        if name not in layout.filters:
            known = ", ".join(layout.filters) or "none"
            raise KtfastError(f"the format '{layout.name}' has no filter {name!r}; it has: {known}")
        for keep in layout.filters[name]:
            positions = columns.find(table.header, keep.columns)
            if not positions:
                raise KtfastError(
                    f"{table.name} has no column {keep.columns.split()[0]!r} to find rows that "
                    f"{keep.dropped}; pass --filters '' to keep them"
                )
            found[keep] = positions[0]
    return found


def _unwanted(
    students: pd.Categorical, outcome: pa.ChunkedArray, filters: dict[Keep, int], cells: Columns
) -> dict[str, NDArray[np.bool_]]:
    reasons = {}
    if (nobody := students.codes < 0).any():
        reasons = {
            "are empty": nobody & (values.text(outcome).codes < 0),
            "have no student": nobody,
        }
    for keep, position in filters.items():
        ids = values.text(cells[position])
        reasons[keep.dropped] = ~values.marked(ids, ids.categories.str.fullmatch(keep.pattern))
    return reasons


def _refuse_totals(table: Table, students: pd.Categorical) -> None:
    """A student called Total, or the like, whose rows all come after everyone else's."""
    labels = students.categories.str.fullmatch(TOTALS)
    if labels.any() and not labels.all():
        totals = values.marked(students, labels)
        first = int(totals.argmax())
        if (totals[first:] | (students.codes[first:] < 0)).all():
            raise KtfastError(
                f"{table.place(first)}: {students[first]!r} looks like a totals row, not a "
                "student; remove it"
            )
