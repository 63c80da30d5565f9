"""Turns a column of dates or numbers into seconds."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ktfast.data.options import TIME_UNITS
from ktfast.data.readers import values
from ktfast.data.readers.formats import key
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError

CALENDAR = 1e8  # Unix seconds in 1973; smaller times count from some start
_LATEST = 1e11  # Unix seconds in the year 5138
_UNIX_UNITS = ("s", "ms", "us", "ns")
_UNIX_LIMITS = _LATEST * 1000.0 ** np.arange(3)
_LONG_RESPONSE = 1000  # few logs take that many seconds over a typical answer
_SAYS_MS = re.compile(r"(^|[\W_])[mM][sS]([\W_]|$)|[a-z]Ms$|[mM]illis")
_ENDS_IN_MS = re.compile(r"(time|stamp|duration|response|latency|taken|spent|elapsed)(in)?ms(ec)?$")
_SAYS_SECONDS = re.compile(r"(?i)(^|[\W_])(s|secs?)([\W_]|$)|seconds|secs?$")
_NUMERIC_DATE = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})(\D.*)?$"
_NUMBER = r"[+-]?(\d+|\d{1,3}([,. '\xa0]\d{3})+)([.,]\d+)?([eE][+-]?\d+)?"
_UNIX_DAY_ZERO = 25_569  # as a spreadsheet counts
_EPOCH = pd.Timestamp(0, tz="UTC")


def _scaled(numbers: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
    size = TIME_UNITS[unit]
    return numbers * size if size > 1 else numbers / round(1 / size)


def _unix_unit(number: float) -> str:
    return _UNIX_UNITS[_UNIX_LIMITS.searchsorted(number, "right")]


def from_numbers(times: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
    """`unit` is one of those that --time-unit takes."""
    latest = float(np.fmax.reduce(times, initial=0))
    if unit == "spreadsheet":
        found = ((times - _UNIX_DAY_ZERO) * TIME_UNITS["days"]).round(3)
    else:
        found = _scaled(times, _unix_unit(latest) if unit == "unix" else unit)
    if np.fmax.reduce(found, initial=0) >= _LATEST:
        raise KtfastError(
            f"the time {latest:.0f} is too large for the unit {unit!r}; name its unit with "
            "--time-unit"
        )
    return found


def _refuse_mixed_units(column: Column, times: NDArray[np.float64], latest: float) -> None:
    """Unix times in different units are a thousand times apart, with nothing between."""
    limits = _UNIX_LIMITS[latest >= _UNIX_LIMITS]
    if len(limits) == 0:
        return
    small, large = (times > 0) & (times < limits[-1]), times >= limits[-1]
    if small.any() and times[large].min() > 100 * times[small].max():
        row = int(min(large, small, key=np.count_nonzero).argmax())
        raise KtfastError(
            f"{column.place(row)}: the time {times[row]:.0f} in column {column.name!r} is not in "
            "the same unit as the others; write them all in one"
        )


def _numeric(column: Column, usual: str | None) -> tuple[NDArray[np.float64], str]:
    """A spreadsheet's dates may come as day numbers: 45301.5 is noon on 10 January 2024."""
    times, reading = values.numbers(column), column.reading
    earliest = float(np.fmin.reduce(times, initial=np.inf))
    latest = float(np.fmax.reduce(times, initial=0))
    if np.isinf(earliest):
        return times, ""
    if reading.get("time_unit") in (None, "unix", "s"):
        _refuse_mixed_units(column, times, latest)
    unit = reading.get("time_unit") or usual
    if unit is None and (_SAYS_MS.search(column.name) or _ENDS_IN_MS.search(key(column.name))):
        unit = "ms"
    if unit is None and 30_000 < earliest <= latest < 60_000:
        unit = "spreadsheet" if (times % 1 > 0).any() or "date" in column.name.lower() else None
    if unit in (None, "unix"):
        unit = _unix_unit(latest)
    # Unix times show their unit by their size, so later ones are free to have another.
    is_unix = unit == _unix_unit(latest) and earliest * TIME_UNITS[unit] >= CALENDAR
    reading.settle("time_unit", "unix" if is_unix else unit)
    return from_numbers(times, unit), unit


def seconds(column: Column, usual: str | None = None) -> tuple[NDArray[np.float64], str]:
    """NaN where unknown, and the column's unit. Dates without a time zone count as UTC."""
    cells = column.cells
    if pa.types.is_duration(cells.type):
        column.reading.settle("time_unit", "s")
        return values.numbers(column), "s"
    dated = pa.types.is_temporal(cells.type)
    if not dated and values.cast(cells.slice(0, 1000).drop_null(), pa.float64()):
        return _numeric(column, usual)
    for zone in None, "UTC":
        textual = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        if (dated or textual) and (
            stamps := values.cast(cells, pa.timestamp("us", zone))
        ) is not None:
            return stamps.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1e6, "dates"
    ids = values.text(cells)
    ids = values.rename(
        ids, ids.categories.where(~ids.categories.str.lower().isin(values.UNKNOWN), "")
    )
    if ids.categories.str.fullmatch(_NUMBER).all():
        return _numeric(column, usual)
    return np.append(_dates(column, ids), np.nan)[ids.codes], "dates"


def are_times_of_day(column: Column) -> bool:
    return bool(column.sample().str.match(r"\d{1,2}:").any())


def are_dates(column: Column) -> bool:
    """As against times of day, or numbers too small to be Unix times or day numbers."""
    sample = column.sample()
    numbers = pd.to_numeric(sample[sample.str.fullmatch(_NUMBER)].str.replace(",", "."), "coerce")
    if len(numbers) > len(sample) / 2:
        days = ((numbers > 30_000) & (numbers < 60_000)).all() and (numbers % 1 > 0).any()
        return bool(days or numbers.min() >= CALENDAR)
    return not are_times_of_day(column)


def response_unit(column: Column, numbers: NDArray[np.float64], usual: str | None) -> str:
    """By an option, the format, the column's name, or lastly the size of a typical value."""
    reading = column.reading
    if pa.types.is_duration(column.cells.type):
        return "s"
    if unit := reading.get("response_time_unit") or usual:
        return unit
    if _SAYS_MS.search(column.name):
        return "ms"
    if unit := reading.saved.get("unnamed_response_time_unit"):
        return unit
    if _ENDS_IN_MS.search(key(column.name)):
        return "ms"
    long = np.count_nonzero(numbers >= _LONG_RESPONSE) > np.count_nonzero(numbers > 0) / 2
    return "ms" if long and not _SAYS_SECONDS.search(column.name) else "s"


def measure(numbers: NDArray[np.float64], unit: str = "s") -> NDArray[np.float32]:
    """A response time in seconds, or a count. A negative one is unknown."""
    found = (numbers if unit == "s" else _scaled(numbers, unit)).astype(np.float32)
    found[found < 0] = np.nan
    return found


def of_dates(dates: pd.Index | pd.Series, **parsing: str) -> NDArray[np.float64]:
    """In seconds. Those without a zone are in UTC."""
    return np.asarray(
        (pd.to_datetime(dates, utc=True, **parsing) - _EPOCH) / pd.Timedelta(seconds=1)
    )


def _dates(column: Column, ids: pd.Categorical) -> NDArray[np.float64]:
    names = _year_first(column, ids)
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
            parsed[rest] = of_dates(names[rest], format=layout, errors="coerce")
    if np.isnan(parsed).any():
        column.refuse(ids, np.isnan(parsed), "is not a date; write it as 2024-01-31 14:05:00")
    return parsed


def _year_first(column: Column, ids: pd.Categorical) -> pd.Index:
    """Rewrites 31/01/24 and the like as 2024-01-31, deciding the order once for the column."""
    names = ids.categories
    numeric = np.asarray(names.str.match(_NUMERIC_DATE))
    if not numeric.any():
        return names
    first, mark, second, year, rest = (
        names[numeric].str.replace(_NUMERIC_DATE, rf"\{i}", regex=True) for i in range(1, 6)
    )
    a, b = first.astype(int), second.astype(int)
    order = column.reading.get("date_order")
    if order is None and max(a.max(), b.max()) > 12:
        order = column.reading.settle("date_order", "mdy" if b.max() > 12 else "dmy")
    if order is None and (a != b).any() and (mark != ".").any():
        ambiguous = numeric.copy()
        ambiguous[numeric] = a != b
        column.refuse(
            ids, ambiguous, "may be day first or month first; pass --date-order dmy or mdy"
        )
    day, month = (second, first) if order == "mdy" else (first, second)
    if (impossible := month.astype(int) > 12).any():
        numeric[numeric.copy()] = impossible
        column.refuse(
            ids,
            numeric,
            f"does not have the day and month in the same order as the others, which is {order}; "
            "if they all do, pass --date-order",
        )
    year = year.where(year.str.len() == 4, ("20" + year).where(year < "69", "19" + year))
    rewritten = names.to_numpy(object, copy=True)
    rewritten[numeric] = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest
    return pd.Index(rewritten, dtype=str)
