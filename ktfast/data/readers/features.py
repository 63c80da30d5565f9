"""Finds and parses the columns that are declared as features, and checks the declaration."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ktfast.data.log import NO_OUTCOME
from ktfast.data.measures import BOOLEANS, MEASURES, VECTOR_ROW, Measure, feature
from ktfast.data.options import flag
from ktfast.data.readers import agreement, columns, values
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.rows import Rows
from ktfast.data.readers.table import Table
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError

_RESERVED = ("student", "item", "skill", "correct", "bundle", VECTOR_ROW, *MEASURES)
_NUMBER = "[-+\u2212]?" + r"[\d.,' ]*\d(e[-+]?\d+)?%?"
_AFTER = ("correct", "answer", *(name for name, each in MEASURES.items() if not each.before))


def role_of(name: str) -> str:
    """A feature's key in `Rows.columns`, which no other role has."""
    return f"feature {name!r}"


def _declared(reading: Reading) -> dict[str, bool]:
    """Whether each feature is known before the answer: as it was saved, and then as given."""
    options = reading.options
    if both := [name for name in options.features if name in options.after_features]:
        raise KtfastError(f"{both[0]!r} is in both --features and --after-features; choose one")
    declared = {name: each["before"] for name, each in reading.saved.get("features", {}).items()}
    declared |= dict.fromkeys(options.features, True) | dict.fromkeys(options.after_features, False)
    for option in "categorical", "trusted":
        if strays := [name for name in getattr(options, option) if name not in declared]:
            raise KtfastError(f"{flag(option)} names {strays[0]!r}, which is not a feature")
    return declared


def positions(table: Table, reading: Reading, roles: columns.Candidates) -> dict[str, int]:
    """Each feature's column. A saved feature may be absent, but not one that an option names."""
    found, options = {}, reading.options
    for name, before in _declared(reading).items():
        at = columns.find_named(table.header, name)
        if not at and name not in (*options.features, *options.after_features):
            continue
        if len(at) != 1:
            raise KtfastError(
                f"{table.name} has {'more than one' if at else 'no'} column {name!r} for a "
                f"feature; it has {columns.listed(filter(None, table.header))}"
            )
        for role in _AFTER if before else ():
            if at in roles.get(role, [])[:1]:
                raise KtfastError(
                    f"the column {name!r} is read as {flag(role)}, which is known only after the "
                    f"answer; leave it out of --features, or name another column (or '') with "
                    f"{flag(role)}"
                )
        if name in _RESERVED:
            raise KtfastError(
                f"a feature cannot be called {name!r}, which ktfast reads by itself; leave it out, "
                "or rename the column"
            )
        found[name] = at[0]
    return found


def _are_categories(column: Column) -> bool:
    """A column that is mostly numbers is one of numbers, whose other values are then refused."""
    kind = column.cells.type
    if pa.types.is_nested(kind) or (pa.types.is_temporal(kind) and not pa.types.is_duration(kind)):
        raise KtfastError(
            f"the feature {column.name!r} holds {kind}; give numbers, booleans or text"
        )
    if not (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return bool(pa.types.is_dictionary(kind))  # as pandas's categories are
    if values.cast(column.cells, pa.float64()) is not None:
        return False
    names = values.text(column.cells).categories.str.lower()
    names = names[~names.isin(values.UNKNOWN)]
    numeric = names.str.fullmatch(_NUMBER)
    return not names.isin([*BOOLEANS]).all() and numeric.mean() <= 0.5


def numbers(column: Column) -> NDArray[np.float64]:
    advice = "a number; if the column holds categories, name it with --categorical"
    return values.numbers(column, BOOLEANS, advice)


def parse(rows: Rows, found: dict[str, Column]) -> None:
    """Fills `rows.columns`, and records how later files are to be read."""
    reading, options = rows.reading, rows.reading.options
    declared, settled = _declared(reading), dict(reading.saved.get("features", {}))
    for name, column in found.items():
        earlier = settled.get(name, {})
        categorical = name in options.categorical or earlier.get("categorical")
        if categorical is None:
            categorical = _are_categories(column)
        settled[name] = {
            "before": declared[name],
            "categorical": bool(categorical),
            "trusted": name in options.trusted or earlier.get("trusted", False),
        }
        rows.columns[role_of(name)] = values.text(column.cells) if categorical else numbers(column)
        rows.source[role_of(name)] = (
            f"{column.name}, known {'before' if declared[name] else 'after'}"
        )
    if settled:
        reading.settle("features", settled)


def _settled(rows: Rows) -> dict[str, dict[str, Any]]:
    features = rows.reading.settled.get("features", {})
    return {name: each for name, each in features.items() if role_of(name) in rows.columns}


def described(rows: Rows) -> dict[str, Measure]:
    """The features that the rows have."""
    return {
        name: feature(each["before"], each["categorical"]) for name, each in _settled(rows).items()
    }


def note_differences(rows: Rows, later: NDArray, first: NDArray) -> None:
    """Of rows that become one answer. A later row may already count the answer's own outcome."""
    for name in _settled(rows):
        column = rows.columns[role_of(name)]
        ours, theirs = column[later], column[first]
        differing = (ours != theirs) & ~(pd.isna(ours) & pd.isna(theirs))
        rows.note(
            int(differing.sum()),
            f"{{}} rows have another {name!r} than their answer's first row, whose value is used",
        )


def refuse_leaks(rows: Rows) -> None:
    for name, each in _settled(rows).items():
        correct = rows.columns["correct"]
        answered = correct != NO_OUTCOME
        checked = each["before"] and not each["trusted"] and answered.any()
        if checked and agreement.gives_away(
            rows.columns[role_of(name)][answered], correct[answered]
        ):
            raise KtfastError(
                f"{rows.name}: the feature {name!r} is declared as known before the answer, but "
                "gives outcomes away; declare it with --after-features, or add --trusted if it "
                "truly is known beforehand"
            )
