"""Reads a long table, with a row for each answer or for each skill of one."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ktfast.data import columns, rows, values
from ktfast.data.formats import Format, Keep, key
from ktfast.data.options import ReadOptions
from ktfast.data.sources import Columns, Table, open_table
from ktfast.data.values import Column
from ktfast.errors import KtfastError

_VARIED = ("time", "order", "response_time")


def read(table: Table, options: ReadOptions) -> rows.Rows:
    layout = columns.recognise(table.header)
    for path in options.metadata:
        table = _joined(table, open_table(Path(path), options), layout)
    chosen = columns.choose(table.header, options, table.name)
    filters = {keep: _filtered_column(table, keep) for keep in _filters(layout, options)}
    varied = {i for role in _VARIED for i in chosen.get(role, ())}
    cells = table.read(sorted({*filters.values()}.union(*chosen.values())), varied)

    dropped = {}
    for keep, position in filters.items():
        ids = values.text(cells[position])
        dropped[keep.dropped] = ~np.append(ids.categories.str.fullmatch(keep.pattern), False)[
            ids.codes
        ]
    found = {
        role: [
            Column(table.header[i].strip(), cells[i], table.place, table.separator == ";")
            for i in positions
        ]
        for role, positions in chosen.items()
    }
    del cells
    result = rows.parse(table.name, layout, found, options)

    no_student, no_outcome = result.columns["student"].codes < 0, result.columns["correct"] < 0
    reasons = {"are empty": no_student & no_outcome, "have no student": no_student}
    kept = np.ones(len(result), bool)
    for why, marked in (reasons | dropped | {"have no outcome": no_outcome}).items():
        result.note(int((marked & kept).sum()), f"dropped {{}} rows that {why}")
        kept &= ~marked
    if not kept.all():
        result.select(kept)
    if options.time is None and key(result.source.get("time")) == "time":
        _refuse_durations(result)
    return result


def _refuse_durations(result: rows.Rows) -> None:
    """Small times that go up and down at random, in a file grouped by student, may be durations."""
    times, students = result.columns["time"], result.columns["student"]
    if len(result) < 100 or np.fmax.reduce(times) > 1e6:
        return
    same = np.diff(students.codes) == 0
    if (
        (~same).sum() < len(students.categories)
        and same.any()
        and 0.25 < (np.diff(times)[same] < 0).mean() < 0.75
    ):
        name = result.source["time"]
        raise KtfastError(
            f"{result.name}: column {name!r} may be when each answer came or how long it took; "
            f"pass --time {name} or --response-time {name}"
        )


def _filters(layout: Format, options: ReadOptions) -> list[Keep]:
    for name in options.filters:
        if name not in layout.filters:
            known = ", ".join(layout.filters) or "none"
            raise KtfastError(f"the format '{layout.name}' has no filter {name!r}; it has: {known}")
    return [*layout.always, *(keep for name in options.filters for keep in layout.filters[name])]


def _filtered_column(table: Table, keep: Keep) -> int:
    positions = columns.find(table.header, keep.columns)
    if not positions:
        raise KtfastError(
            f"{table.name} has no column {keep.columns.split()[0]!r} to find rows that "
            f"{keep.dropped}"
        )
    return positions[0]


def _joined(table: Table, metadata: Table, layout: Format) -> Table:
    """`table` with the metadata's columns after its own, looked up by the first that they share."""
    keys = [key(name) for name in table.header]
    theirs = [layout.metadata_keys.get(key(name), key(name)) for name in metadata.header]
    shared = next((i for i, name in enumerate(theirs) if name and name in keys), None)
    if shared is None:
        raise KtfastError(
            f"{metadata.name} shares no column with {table.name}, so they cannot be joined"
        )
    ours, width = keys.index(theirs[shared]), len(keys)

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        own = [i for i in positions if i < width]
        extra = [i - width for i in positions if i >= width]
        if not extra:
            return table.read(own, varied)
        cells = table.read(sorted({*own, ours}), varied)
        added = metadata.read([shared, *extra], [shared, *extra])
        known, wanted = values.text(added[shared]), values.text(cells[ours])
        row_of = np.full(len(known.categories) + 1, -1)
        row_of[known.codes] = np.arange(len(known))
        row_of[-1] = -1
        index = row_of[np.append(known.categories.get_indexer(wanted.categories), -1)][wanted.codes]
        for i in extra:
            codes = values.text(added[i]).codes
            clash = (codes != codes[row_of[known.codes]]) & (known.codes >= 0)
            if clash.any():
                row = int(clash.argmax())
                raise KtfastError(
                    f"{metadata.place(row)}: {known[row]!r} is listed again with another "
                    f"{metadata.header[i]!r}; keep one row for it, with several skills joined by ~~"
                )
            repeats = i + width not in varied and pa.types.is_string(added[i].type)
            column = pc.dictionary_encode(added[i]) if repeats else added[i]
            cells[i + width] = column.take(pa.array(index, mask=index < 0))
        return cells

    names = [
        "" if name in keys else original
        for name, original in zip(theirs, metadata.header, strict=True)
    ]
    return replace(table, header=table.header + names, read=read)
