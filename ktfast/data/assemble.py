"""Puts rows in order and merges the rows of one answer, which gives the log."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.arrays import ranks_in_runs
from ktfast.data import values
from ktfast.data.log import MEASURES, SKILL_JOINER, Log, compact
from ktfast.data.rows import Rows
from ktfast.errors import KtfastError


def assemble(rows: Rows, protocol: str, first: int | None) -> Log:
    columns = rows.columns
    if len(rows) == 0:
        raise KtfastError("; ".join([f"{rows.name} has no answers", *rows.notes]))
    for role in ("item", "skill", "order", *MEASURES):
        if role in columns and pd.isna(columns[role]).all():
            del columns[role]
            rows.source.pop(role, None)
    if not columns.keys() & {"item", "skill"}:
        raise KtfastError(
            f"{rows.name} has neither items nor skills; name a column with --item or --skill"
        )
    if not rows.in_blocks:
        columns["student"] = compact(columns["student"])
    _sort(rows)
    if protocol != "paper" and "skill" in columns:
        _merge(rows)
    if first is not None:
        places = ranks_in_runs(_starts(columns["student"].codes))
        rows.drop(places >= first, f"come after a student's first {first}")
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
    lengths = np.bincount(columns["student"].codes, minlength=len(columns["student"].categories))
    return Log(
        columns["student"].categories[lengths > 0],
        np.append(0, np.cumsum(lengths[lengths > 0])),
        columns["correct"],
        columns.get("item"),
        columns.get("skill"),
        {name: columns[name] for name in MEASURES if name in columns},
        protocol,
        rows.source,
        tuple(rows.notes),
    )


def _note_lookalikes(rows: Rows, role: str) -> None:
    """Ids are opaque, so these stay apart; but they are more often slips of typing."""
    names = rows.columns[role].categories
    plain = pc.utf8_lower(pc.utf8_normalize(pa.array(names, pa.string()), "NFKC"))
    keys = pd.Index(pc.replace_substring_regex(plain, r"\.0$| ", "").to_pandas())
    if (again := keys.duplicated()).any():
        first, second = names[keys == keys[again][0]][:2]
        rows.notes.append(
            f"{again.sum():,} {role} ids look like another, as {second!a} does {first!a}; they are "
            "kept apart"
        )


def _starts(*keys: NDArray) -> NDArray[np.bool_]:
    """Where a run of equal keys begins."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for each in keys:
        starts[1:] |= each[1:] != each[:-1]
    return starts


def _sort_roles(rows: Rows) -> list[str]:
    return [role for role in rows.layout.sort_by if role in rows.columns] or [
        *rows.columns.keys() & {"time"}
    ]


def _sort(rows: Rows) -> None:
    """By student and time, with ties in file order."""
    columns = rows.columns
    if (np.diff(columns["student"].codes) < 0).any():
        rows.select(np.argsort(columns["student"].codes, kind="stable"))
    students, roles = columns["student"].codes, _sort_roles(rows)
    if not roles and not rows.in_blocks:
        rows.notes.append("there is no time or order column, so answers are taken in file order")
    for role in roles:
        if unknown := int(pd.isna(columns[role]).sum()):
            rows.note(
                unknown, f"{{}} rows have no {role}; each takes that of the student's row before"
            )
            filled = pd.Series(columns[role]).groupby(students).ffill().groupby(students).bfill()
            columns[role] = filled.fillna(0).to_numpy()
    inside = ~_starts(students)[1:]
    if any((inside & (columns[role][1:] < columns[role][:-1])).any() for role in roles):
        # Sorting a few thousand students at a time stays in the cache.
        cuts = np.unique(np.append(np.searchsorted(students, students[:: 1 << 16]), len(rows)))
        order = np.empty(len(rows), np.int64)
        for start, stop in pairwise(cuts):
            keys = [*(columns[role][start:stop] for role in reversed(roles)), students[start:stop]]
            order[start:stop] = start + np.lexsort(keys)
        rows.select(order)


def _merge(rows: Rows) -> None:
    """Rows are one answer if they share the student, item, outcome and moment, and differ in skill.

    Without a time or order, a moment is a run of rows. A skill that comes again starts a further
    attempt. Without items, rows of one moment are merged only if no moment has both outcomes.
    """
    columns, by_id = rows.columns, rows.layout.order_is_id and "order" in rows.columns
    students, skills, correct = columns["student"].codes, columns["skill"].codes, columns["correct"]
    # An order that numbers every row says nothing about which rows belong together.
    clocks = [
        columns[role] for role in _sort_roles(rows) if not _starts(students, columns[role]).all()
    ]
    if "item" in columns:
        items = columns["item"].codes
        timed = [] if by_id else [columns[role] for role in _sort_roles(rows) if role == "time"]
        clocks = clocks or timed or ([columns["order"]] if by_id else [])
        starts = _starts(students, *(clocks or [items, correct]))
        one_skill = np.zeros(len(columns["item"].categories) + 1, skills.dtype)
        one_skill[items] = skills
        varied = np.full(len(one_skill), by_id)
        varied[items[one_skill[items] != skills]] = True
        varied[-1] = by_id
        eligible = varied[items]
    else:
        items, starts = np.zeros(len(rows), np.int8), _starts(students, *clocks)
        eligible = np.bool_(bool(clocks) and (by_id or not (_starts(correct) & ~starts).any()))
    at = np.flatnonzero(eligible & ~(starts & np.append(starts[1:], True)))
    if len(at) == 0:
        return
    keys = ["moment", "item", "correct"]
    frame = pd.DataFrame(
        {
            "moment": np.cumsum(starts)[at],
            "item": items[at],
            "correct": correct[at],
            "skill": skills[at],
            "row": at,
        }
    )
    frame["attempt"] = frame.groupby([*keys, "skill"], sort=False).cumcount()
    repeated = (frame["attempt"] > 0).to_numpy() & by_id
    frame["first"] = frame.groupby(keys if by_id else [*keys, "attempt"], sort=False)[
        "row"
    ].transform("first")
    further = frame[(frame["row"] != frame["first"]) & ~repeated]
    rows.note(int(repeated.sum()), "dropped {} rows that repeat an answer's id and skill")
    rows.note(len(further), "merged {} rows that give a further skill of the same answer")

    # Each pass adds one more skill to every answer that has one left.
    parts = [columns["skill"]]
    for _, layer in further.groupby(further.groupby("first").cumcount()):
        codes = np.full_like(skills, -1)
        codes[layer["first"]] = layer["skill"]
        parts = [
            values.join(
                [*parts, pd.Categorical.from_codes(codes, dtype=columns["skill"].dtype)],
                SKILL_JOINER,
            )
        ]
    columns["skill"] = values.skill_sets(parts[0], None)
    kept = np.ones(len(rows), bool)
    kept[at] = frame["row"] == frame["first"]
    rows.select(kept)
