"""Parses the columns that play each role."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ktfast.data.log import SKILL_JOINER
from ktfast.data.measures import MEASURES
from ktfast.data.options import flag
from ktfast.data.readers import outcomes, skills, times, values
from ktfast.data.readers.rows import Rows
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError


def parse(rows: Rows, found: dict[str, list[Column]]) -> None:
    """Fills `rows.columns`, and empties `found` as it goes, so that a file is not held twice."""
    if "answer" in found:
        rows.columns["correct"] = outcomes.from_key(found.pop("answer")[0], found.pop("key")[0])
    for role in sorted(found, key=lambda role: role != "time"):
        rows.columns[role] = _parse_role(role, found.pop(role), rows)
        pa.default_memory_pool().release_unused()


def _parse_role(role: str, parts: list[Column], rows: Rows) -> Any:
    column = parts[0]
    if role == "bundle":
        return values.text(column.cells)
    if role == "item":
        return values.join([ids(part, _missing(rows)) for part in parts], values.ITEM_JOINER)
    if role == "skill":
        return _skills(
            values.join([ids(each, _missing(rows)) for each in parts], SKILL_JOINER), rows
        )
    if role == "correct":
        correct, partial = outcomes.from_scores(column)
        rows.note(
            partial, "{} rows have partial credit; short of --pass-mark it counts as incorrect"
        )
        return correct
    if role == "time":
        column = (
            _date_and_time(parts[0], parts[1], rows.source["time"]) if len(parts) > 1 else column
        )
        seconds, rows.provenance.units[role] = times.seconds(column, rows.layout.units.get(role))
        return seconds
    if role == "order" and not pa.types.is_floating(column.cells.type):
        exact = values.cast(column.cells, pa.int64())
        if exact is not None and not exact.null_count:
            return exact.to_numpy()
    found = numbers(role, column)
    if role == "order":
        return found
    rows.note(int((found < 0).sum()), f"{{}} rows have a negative {column.name}, taken as unknown")
    if role != "response_time" or np.isnan(found).all():
        return times.measure(found)
    unit = times.response_unit(column, found, rows.layout.units.get(role))
    rows.provenance.units[role] = rows.reading.settle("response_time_unit", unit)
    return times.measure(found, unit)


def numbers(role: str, column: Column) -> NDArray[np.float64]:
    advice = f"a number; name another column with {flag(role)}, or '' for none"
    return values.numbers(column, MEASURES[role].words if role in MEASURES else None, advice)


def ids(column: Column, missing: Sequence[str] = ()) -> pd.Categorical:
    if pa.types.is_floating(column.cells.type):
        inexact = np.abs(column.cells.to_numpy()) >= 2**53
        if inexact.any():
            raise KtfastError(
                f"{column.place(int(inexact.argmax()))}: the id in column {column.name!r} is too "
                "long for a floating-point number, which has lost its last digits; give it as text"
            )
    return values.text(column.cells, missing)


def _missing(rows: Rows) -> Sequence[str]:
    """What the format writes for no item or skill."""
    reading = rows.reading
    saved = reading.saved.get("missing", []) if reading.same_columns("item", "skill") else []
    return reading.settle("missing", list(rows.layout.missing) or saved)


def _skills(cells: pd.Categorical, rows: Rows) -> pd.Categorical:
    reading, layout = rows.reading, rows.layout
    separator = reading.get("skill_separator") or layout.separator
    if reading.saved.get("format") != layout.name:
        separator = reading.options.skill_separator or layout.separator or separator
    if layout.paper_joins_skills and "paper" in reading.settled["filters"]:
        separator = SKILL_JOINER
    if separator is None:
        names = cells.categories.str.split(SKILL_JOINER).to_series().explode()
        separator = skills.find_separator(names.unique().tolist(), layout.number_separators)
        doubtful = cells.categories.str.contains(r"[;|]")
        if separator == SKILL_JOINER and doubtful.any():
            rows.notes.append(
                f"{cells.categories[doubtful][0]!r} is read as one skill; if it is several, pass "
                "--skill-separator"
            )
    if separator is not None:
        reading.settle("skill_separator", separator)
    return skills.skill_sets(cells, separator)


def _date_and_time(date: Column, clock: Column, name: str) -> Column:
    days = values.text(date.cells)
    days = values.rename(days, days.categories.str.replace(r" 00:00:00(\.0+)?$", "", regex=True))
    joined = values.join([days, values.text(clock.cells)], " ")
    return replace(date, name=name, cells=values.as_cells(joined).cast(pa.string()))
