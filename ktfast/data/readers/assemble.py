"""Puts rows in order, merges those of one answer and finds the bundles, which gives the log."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktfast.arrays import run_heads, run_starts
from ktfast.data import provenance, splits
from ktfast.data.log import NO_OUTCOME, Log, compact
from ktfast.data.measures import MEASURES
from ktfast.data.readers import (
    bundling,
    clocks,
    features,
    item_table,
    lost_order,
    merging,
    ordering,
    questions,
)
from ktfast.data.readers.rows import Rows
from ktfast.errors import KtfastError


def assemble(rows: Rows, protocol: str) -> Log:
    columns = rows.columns
    if len(rows) == 0:
        raise KtfastError("; ".join([f"{rows.name} has no answers", *rows.notes]))
    for role in ("item", "skill", "order", *MEASURES):
        if role in columns and pd.isna(columns[role]).all():
            rows.forget(role)
    if not columns.keys() & {"item", "skill"}:
        raise KtfastError(
            f"{rows.name} has neither items nor skills; name a column with --item or --skill"
        )
    if not rows.own_students:
        columns["student"] = compact(columns["student"])
    files = _students_by_file(rows)
    ordering.sort(rows)
    if protocol != "paper":
        if "bundle" in columns:
            bundling.gather(rows)
        if (columns["correct"] == NO_OUTCOME).any():
            questions.merge_apart(rows, _merge)
        else:
            _merge(rows, clocks.resolution(rows))
    if (first := rows.reading.options.first) is not None:
        answered = columns["correct"] != NO_OUTCOME
        before = answered.cumsum() - answered
        places = before - before[run_heads(run_starts(columns["student"].codes))]
        rows.drop({f"come after a student's first {first}": places >= first})
    if "undated" in columns:  # the time that such a question borrowed served only to place it
        columns["time"][columns["undated"]] = np.nan
    still_time = None
    if "time" in columns and clocks.never_moves(rows):
        if not rows.reading.same_columns("time"):
            rows.notes.append(f"column {rows.source['time']!r} never moves, so it is no clock")
        still_time = rows.forget("time")
    _tidy_ids(rows)
    features.refuse_leaks(rows)
    declared, vectors = features.described(rows), item_table.for_rows(rows)
    measures = {name: columns[name] for name in MEASURES if name in columns}
    measures |= {name: columns[features.role_of(name)] for name in declared}

    lengths = np.bincount(columns["student"].codes, minlength=len(columns["student"].categories))
    counts = {"read": rows.size, "kept": len(rows), "merged": rows.merged, "dropped": rows.dropped}
    return Log(
        columns["student"].categories[lengths > 0],
        np.append(0, np.cumsum(lengths[lengths > 0])),
        columns["correct"],
        columns.get("item"),
        columns.get("skill"),
        measures,
        protocol,
        rows.source,
        tuple(rows.notes),
        files,
        columns.get("together"),
        still_time,
        columns["row"],
        rows.reading.result(),
        replace(rows.provenance, counts=counts),
        declared,
        vectors,
        columns.get("bundle"),
        columns.get("order") if ordering.sorting_roles(rows)[:1] == ["order"] else None,
    )


def _merge(rows: Rows, clock: clocks.Clock) -> None:
    merging.merge(rows, clock)
    if (together := bundling.together(rows, clock)) is not None:
        rows.columns["together"] = together
    lost_order.refuse(rows, clock)


def _students_by_file(rows: Rows) -> tuple[pd.Index, ...]:
    inputs, students = rows.provenance.inputs, rows.columns["student"]
    if len(inputs) != splits.FOLDS:
        return ()
    files = provenance.locate(inputs, rows.columns["row"])[0]
    return tuple(compact(students[files == file]).categories for file in range(len(inputs)))


def _tidy_ids(rows: Rows) -> None:
    columns = rows.columns
    for role in "item", "skill":
        if role in columns:
            columns[role] = compact(columns[role])
            rows.note(
                int((columns[role].codes < 0).sum()),
                f"{{}} answers have no {role}; they are kept and share one stand-in",
            )
    for role in "student", "item", "skill":
        if role in columns:
            _note_lookalikes(rows, role)


def _note_lookalikes(rows: Rows, role: str) -> None:
    """Ids are opaque, so these stay apart; but they are more often slips of typing."""
    names = rows.columns[role].categories
    plain = pc.utf8_lower(pc.utf8_normalize(pa.array(names, pa.string()), "NFKC"))
    keys = pd.Index(pc.replace_substring_regex(plain, r"\.$| ", "").to_pandas())
    if (again := keys.duplicated()).any():
        first, second = names[keys == keys[again][0]][:2]
        rows.notes.append(
            f"{again.sum():,} {role} ids look like another, as {second!a} does {first!a}; they are "
            "kept apart"
        )
