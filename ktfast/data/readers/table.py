"""A header and a way to fetch columns, which every kind of source is turned into."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ktfast.data.readers.formats import Format
from ktfast.errors import KtfastError

MOST_COLUMNS = 10_000
Columns = dict[int, pa.ChunkedArray]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    header: list[str]
    # read(positions, those whose values seldom repeat) gives the columns by position
    read: Callable[[Collection[int], Collection[int]], Columns]
    place: Callable[[int], str]  # of a row, for messages
    separator: str = ""  # of delimited text
    layout: Format | None = None  # None leaves it to the header
    index: pd.Index | None = None  # a DataFrame's own
    packed_rows: NDArray | None = None  # see Input
    own_students: bool = False  # they keep their order, and are not those of any other file
    numbered: bool = False  # see Provenance
    unread: Sequence[str] = ()  # the source's columns that unpacking left behind
    notes: list[str] = field(default_factory=list)  # `read` may add to them
    parts: list[tuple[str, int]] = field(default_factory=list)  # a stack's files, once it is read

    def read_all(self) -> list[pa.ChunkedArray]:
        return [*self.read(range(len(self.header)), ()).values()]


def counted_from(name: str, unit: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{name}, {unit} {first + row}"


def check_width(name: object, width: int) -> None:
    if width > MOST_COLUMNS:
        raise KtfastError(
            f"{name} has {width:,} columns, and the limit is {MOST_COLUMNS:,}; remove stray cells, "
            "or give each answer a row"
        )


def holding(table: Table, cells: dict[str, pa.ChunkedArray], **changes: Any) -> Table:
    """`table` with these columns in place of its own."""
    listed = list(cells.values())
    return replace(
        table,
        header=list(cells),
        read=lambda positions, _: {i: listed[i] for i in positions},
        separator="",
        **changes,
    )


def from_frame(name: str, frame: pd.DataFrame, place: Callable[[int], str]) -> Table:
    def column(values: pd.Series) -> pa.ChunkedArray:
        mixed = values.dtype == object and pd.api.types.infer_dtype(values) != "string"
        if mixed and not isinstance(next(iter(values.dropna()), None), Collection | None):
            values = values.astype("string")
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers among text
            array = pa.array(values.astype("string"), from_pandas=True)
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        return {i: column(frame.iloc[:, i]) for i in positions}

    return Table(name, [*map(str, frame.columns)], read, place)


def with_constant(table: Table, name: str, value: str) -> Table:
    """With a last column that has the same value in every row."""
    last = len(table.header)

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        cells = table.read([i for i in positions if i != last], varied)
        codes = np.zeros(len(next(iter(cells.values()))), np.int32)
        return cells | {last: pa.chunked_array([pa.DictionaryArray.from_arrays(codes, [value])])}

    return replace(table, header=[*table.header, name], read=read)


def stack(tables: Sequence[Table]) -> Table:
    """Delimited files with one header, end to end, so that they are all read in one way."""
    parts: list[tuple[str, int]] = []

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        found = [table.read(positions, varied) for table in tables]
        first = next(iter(positions))
        parts[:] = [(each.name, len(own[first])) for each, own in zip(tables, found, strict=True)]
        return {
            i: pa.chunked_array([chunk for cells in found for chunk in cells[i].chunks])
            for i in positions
        }

    def place(row: int) -> str:
        starts = [0, *accumulate(size for _, size in parts)]
        which = int(np.searchsorted(starts, row, "right")) - 1
        return tables[which].place(row - starts[which])

    if len(tables) == 1:
        return tables[0]
    name = f"{tables[0].name} and {len(tables) - 1:,} more"
    return replace(tables[0], name=name, read=read, place=place, parts=parts)
