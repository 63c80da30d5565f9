"""Turns a column into ids or numbers, working on its distinct values."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.data.log import SKILL_JOINER
from ktfast.data.readers.formats import TOTALS
from ktfast.data.readers.reading import Reading
from ktfast.errors import KtfastError

UNKNOWN = ("", ".", "-", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none")  # never in ids
ITEM_JOINER = " / "
# A whole number with a decimal point, as pandas writes a column that has a gap.
WHOLE_NUMBER = r"^(-?(?:0|[1-9][0-9]*))\.0+$"


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    place: Callable[[int], str]  # of a row, for messages
    reading: Reading
    decimal_comma: bool = False  # settles "1,234" where nothing else does

    def sample(self) -> pd.Index:
        """The distinct values among the first that are not blank."""
        return text(self.cells.drop_null().slice(0, 1000)).categories

    def refuse(self, ids: pd.Categorical, wrong: NDArray[np.bool_], advice: str) -> NoReturn:
        """Names the first row whose category is marked `wrong`."""
        row = int(marked(ids, wrong).argmax())
        if re.fullmatch(TOTALS, ids[row]):
            advice = "looks like the label of a totals row; remove that row"
        raise KtfastError(f"{self.place(row)}: {ids[row]!r} in column {self.name!r} {advice}")


def rename(ids: pd.Categorical, names: pd.Index | Sequence[str]) -> pd.Categorical:
    """Gives each category a new name. Names may coincide, and "" means missing."""
    names = pd.Index(names, dtype=str)
    codes, distinct = pd.factorize(names.where(names != ""))
    return pd.Categorical.from_codes(np.append(codes, -1).astype(np.int32)[ids.codes], distinct)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):  # whole numbers that a missing value turned into floats
        numbers = values.to_numpy(zero_copy_only=False)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(
            np.isnan(numbers), "", pc.if_else(whole, integers, values.cast(pa.string()))
        )
    return values.cast(pa.string())


def text(cells: pa.ChunkedArray, missing: Sequence[str] = ()) -> pd.Categorical:
    """The cells as text without surrounding spaces, and 100.0 as 100. A list is joined skills."""
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        cells = pc.binary_join(
            cells.cast(pa.large_list(pa.large_string())), pa.scalar(SKILL_JOINER, pa.large_string())
        )
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    encoded = (
        cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    ).combine_chunks()
    trimmed = pc.utf8_trim_whitespace(_as_text(encoded.dictionary)).fill_null("")
    names = pd.Index(
        pc.replace_substring_regex(trimmed, WHOLE_NUMBER, r"\1").to_pandas(), dtype=str
    )
    ids = pd.Categorical.from_codes(
        encoded.indices.fill_null(-1).to_numpy(), pd.RangeIndex(len(names))
    )
    return rename(ids, names.where(~names.isin(missing), ""))


def marked(ids: pd.Categorical, categories: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The rows whose category is marked. A missing one is not."""
    return np.append(categories, False)[ids.codes]


def as_cells(ids: pd.Categorical) -> pa.ChunkedArray:
    names = pa.array(ids.categories, pa.string())
    codes = pa.array(ids.codes, pa.int32(), mask=ids.codes < 0)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, names)])


def join(parts: Sequence[pd.Categorical], joiner: str) -> pd.Categorical:
    """Row by row, the parts that are not missing."""
    joined = parts[0]
    for part in parts[1:]:
        width = len(part.categories) + 1
        codes, pairs = pd.factorize((joined.codes.astype(np.int64) + 1) * width + part.codes + 1)
        left = joined.categories.insert(0, "")[pairs // width]
        right = part.categories.insert(0, "")[pairs % width]
        names = (left + joiner + right).where((left != "") & (right != ""), left + right)
        joined = rename(pd.Categorical.from_codes(codes, pd.RangeIndex(len(names))), names)
    return joined


def cast(cells: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray | None:
    """Arrow's own conversion, which is fast and takes only clean values."""
    try:
        return cells.cast(to, safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def numbers(
    column: Column, words: Mapping[str, float] | None = None, expected: str = "a number"
) -> NDArray[np.float64]:
    """NaN where unknown."""
    if pa.types.is_duration(column.cells.type):
        return column.cells.to_numpy() / np.timedelta64(1, "s")
    if not pa.types.is_dictionary(column.cells.type) and not pa.types.is_boolean(column.cells.type):
        clean = cast(column.cells, pa.float64())
        if clean is not None and not pc.any(pc.is_inf(clean)).as_py():
            return clean.to_numpy()
    ids = text(column.cells)
    names = ids.categories.str.lower()
    parsed = _parse(column, ids)
    known = np.isfinite(parsed) | names.isin([*UNKNOWN, *(words or ())])
    if not known.all():
        column.refuse(ids, ~known, f"is not {expected}")
    for word, value in (words or {}).items():
        parsed[names == word] = value
    return np.append(parsed, np.nan)[ids.codes]


def _parse(column: Column, ids: pd.Categorical) -> NDArray[np.float64]:
    """Each category as a number, allowing a decimal comma, grouped digits or a percent sign."""
    names = ids.categories.str.replace("[ '\u00a0\u202f\u2019]", "", regex=True).str.replace(
        "\u2212", "-"
    )
    percent = names.str.endswith("%")
    names = names.str.removesuffix("%")
    readings = []
    for group, point in (",", "."), (".", ","):
        grouped = names.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{point}\d*)?")
        plain = names.where(~grouped, names.str.replace(group, "")).str.replace(group, "x")
        readings.append(
            np.array(pd.to_numeric(plain.str.replace(point, "."), errors="coerce"), float)
        )
    with_point, with_comma = readings
    lead = np.isfinite(with_point).sum() - np.isfinite(with_comma).sum()
    comma = lead < 0
    if lead == 0 and not np.array_equal(with_point, with_comma, equal_nan=True):
        mark = column.reading.get("decimal")
        comma = mark == "," if mark else column.decimal_comma and names.str.contains(",").any()
    if comma:
        column.reading.settle("decimal", ",")
    return (with_comma if comma else with_point) / np.where(percent, 100, 1)
