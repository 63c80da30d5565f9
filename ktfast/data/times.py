"""Turns a column of dates or numbers into seconds."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ktfast.data import values
from ktfast.data.options import TIME_UNITS, ReadOptions
from ktfast.data.values import Column

_NUMERIC_DATE = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})(\D.*)?$"
_NUMBER = r"[+-]?(\d+|\d{1,3}([,. '\xa0]\d{3})+)([.,]\d+)?([eE][+-]?\d+)?"
_UNIX_DAY_ZERO = 25_569  # as a spreadsheet counts
_EPOCH = pd.Timestamp(0, tz="UTC")


def from_numbers(times: NDArray[np.float64], unit: str | None = None) -> NDArray[np.float64]:
    """Without a unit, takes the coarsest of s, ms, us and ns that stays before the year 5000."""
    if unit is None:
        latest = np.fmax.reduce(times, initial=0)
        unit = next((name for name in ("s", "ms", "us") if latest * TIME_UNITS[name] < 1e11), "ns")
    return times * TIME_UNITS[unit] if unit == "days" else times / round(1 / TIME_UNITS[unit])


def _numeric(column: Column, unit: str | None) -> NDArray[np.float64]:
    """A spreadsheet's dates may come as day numbers: 45301.5 is noon on 10 January 2024."""
    times = values.numbers(column)
    plausible = (
        np.fmin.reduce(times, initial=np.inf) > 30_000 and np.fmax.reduce(times, initial=0) < 60_000
    )
    if unit is None and plausible and ((times % 1 > 0).any() or "date" in column.name.lower()):
        return ((times - _UNIX_DAY_ZERO) * TIME_UNITS["days"]).round(3)
    return from_numbers(times, unit)


def seconds(column: Column, options: ReadOptions, unit: str | None) -> NDArray[np.float64]:
    """NaN where unknown. Dates without a time zone count as UTC."""
    cells, unit = column.cells, options.time_unit or unit
    if pa.types.is_duration(cells.type):
        return values.numbers(column)
    dated = pa.types.is_temporal(cells.type)
    if not dated and values.cast(cells.slice(0, 1000).drop_null(), pa.float64()):
        return _numeric(column, unit)
    for zone in None, "UTC":
        textual = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        if (dated or textual) and (
            stamps := values.cast(cells, pa.timestamp("us", zone))
        ) is not None:
            return stamps.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1e6
    ids = values.text(cells)
    ids = values.rename(
        ids, ids.categories.where(~ids.categories.str.lower().isin(values.UNKNOWN), "")
    )
    if ids.categories.str.fullmatch(_NUMBER).all():
        return _numeric(column, unit)
    return np.append(_dates(column, ids, options.date_order), np.nan)[ids.codes]


def _dates(column: Column, ids: pd.Categorical, order: str | None) -> NDArray[np.float64]:
    names = _year_first(column, ids, order)
    if names.str.fullmatch(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?").any():
        column.refuse(
            ids,
            ~names.str.contains(r"\d{4}"),
            "has no date; name a column with one, or pass --time ''",
        )
    parsed = np.full(len(names), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas's advice on formats
        for layout in "ISO8601", guess_datetime_format(names[0]) or "ISO8601", "mixed":
            rest = np.isnan(parsed) & names.str.contains(r"\d\D+\d")
            stamps = pd.to_datetime(names[rest], format=layout, errors="coerce", utc=True)
            parsed[rest] = (stamps - _EPOCH) / pd.Timedelta(seconds=1)
    if np.isnan(parsed).any():
        column.refuse(ids, np.isnan(parsed), "is not a date; write it as 2024-01-31 14:05:00")
    return parsed


def _year_first(column: Column, ids: pd.Categorical, order: str | None) -> pd.Index:
    """Rewrites 31/01/24 and the like as 2024-01-31, deciding the order once for the column."""
    names = ids.categories
    numeric = np.asarray(names.str.match(_NUMERIC_DATE))
    if not numeric.any():
        return names
    first, mark, second, year, rest = (
        names[numeric].str.replace(_NUMERIC_DATE, rf"\{i}", regex=True) for i in range(1, 6)
    )
    a, b = first.astype(int), second.astype(int)
    if order is None and a.max() <= 12 and b.max() <= 12 and (a != b).any() and (mark != ".").any():
        ambiguous = numeric.copy()
        ambiguous[numeric] = a != b
        column.refuse(
            ids, ambiguous, "may be day first or month first; pass --date-order dmy or mdy"
        )
    day, month = (
        (second, first) if order == "mdy" or (order is None and b.max() > 12) else (first, second)
    )
    if (impossible := month.astype(int) > 12).any():
        numeric[numeric.copy()] = impossible
        column.refuse(
            ids, numeric, "does not have the day and month in the same order as the others"
        )
    year = year.where(year.str.len() == 4, ("20" + year).where(year < "69", "19" + year))
    rewritten = names.to_numpy(object, copy=True)
    rewritten[numeric] = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest
    return pd.Index(rewritten, dtype=str)
