"""Reads the table of items' vectors."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.data.item_vectors import ItemVectors
from ktfast.data.measures import BOOLEANS
from ktfast.data.options import ReadOptions
from ktfast.data.readers import columns, roles, sources, values
from ktfast.data.readers.formats import USUAL_NAMES
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.rows import Rows
from ktfast.data.readers.table import Table
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError

_INDEX = "indexlevel0"  # what Parquet calls a DataFrame's index that has no name


def _open(source: object, reading: Reading) -> Table:
    if isinstance(source, Mapping):
        vectors = [np.atleast_1d(np.asarray(each)) for each in source.values()]
        source = pd.DataFrame({"item": list(source), "vector": vectors})
    if isinstance(source, pd.DataFrame):
        is_bare = source.index.names == [None] and not isinstance(source.index, pd.RangeIndex)
        return sources.open_table(source.rename_axis(_INDEX) if is_bare else source, reading)
    if not isinstance(source, Path):
        raise KtfastError(
            f"item_features must be a path, a DataFrame or a dict; got {type(source).__name__}"
        )
    if not source.is_file():
        raise KtfastError(f"there is no file {source}")
    return sources.open_table(source, reading)


def _id_columns(table: Table, names: list[str]) -> list[int]:
    """Those that name the log's items, or else one with a usual name, or else the index."""
    as_in_log = [columns.find_named(table.header, name)[:1] for name in names]
    if as_in_log and all(as_in_log):
        return [each[0] for each in as_in_log]
    found = columns.find(table.header, f"{USUAL_NAMES['item']} id {_INDEX} unnamed0")
    if not found and table.header[0].strip():
        raise KtfastError(
            f"{table.name} of item features has no column of items; call it 'item'. Its columns "
            f"are {columns.listed(table.header)}"
        )
    return found[:1] or [0]


def _numbers(column: Column) -> NDArray:
    """`[rows, 1]`, or a column for each entry of its lists."""
    advice = "a number; a table of item features holds only the items and their numbers"
    if not pa.types.is_nested(column.cells.type):
        return values.numbers(column, BOOLEANS, advice)[:, None]
    lengths = pc.list_value_length(column.cells).fill_null(0).to_numpy()
    if (wrong := (lengths != lengths.max()) | (lengths == 0)).any():
        raise KtfastError(
            f"{column.place(int(wrong.argmax()))}: the vector has {lengths[wrong.argmax()]} "
            f"numbers, and the longest has {lengths.max()}"
        )
    return pc.list_flatten(column.cells).cast(pa.float64()).to_numpy().reshape(len(lengths), -1)


def read(reading: Reading) -> ItemVectors | None:
    """The table that the options name, if they do."""
    options = reading.options
    if options.item_features is None:
        return None
    own = Reading(ReadOptions(encoding=options.encoding, decimal=options.decimal))
    with sources.explained("the item features", own):
        table = _open(options.item_features, own)
        keys = _id_columns(table, reading.columns.get("item", []))
        ignored = {*keys, *columns.find(table.header, f"{_INDEX} unnamed0")}
        others = [i for i, name in enumerate(table.header) if i not in ignored and name.strip()]
        cells = table.read([*keys, *others], others)
        if not (others and len(cells[keys[0]])):
            raise KtfastError(f"{table.name} of item features has no numbers")
        found = {
            i: Column(table.header[i].strip(), each, table.place, own, table.separator == ";")
            for i, each in cells.items()
        }
        items = values.join([roles.ids(found[i]) for i in keys], values.ITEM_JOINER)
        parts = [_numbers(found[i]) for i in others]
    with np.errstate(over="ignore"):
        vectors = np.hstack(parts, dtype=np.float32)
    names: list[str] = []
    for i, part in zip(others, parts, strict=True):
        is_list = pa.types.is_nested(cells[i].type)  # its entries go by their places
        names += [str(len(names) + k) for k in range(part.shape[1])] if is_list else [found[i].name]
    if len(set(names)) < len(names):
        raise KtfastError(f"{table.name} of item features has two columns with one name")
    for wrong, fault in (
        (items.codes < 0, "have no item"),
        (pd.Index(items.codes).duplicated(), "list an item again"),
        (np.isinf(vectors).any(1), "hold a number that is not finite"),
    ):
        if wrong.any():
            raise KtfastError(f"{table.place(int(wrong.argmax()))}: the item features {fault}")
    return ItemVectors(items.categories[items.codes], tuple(names), vectors)


def for_rows(rows: Rows) -> ItemVectors | None:
    """`read`, checked against the rows' items unless it only adds to a saved model's table."""
    vectors = read(rows.reading)
    if rows.reading.saved.get("item_features"):
        rows.reading.settle("item_features", True)
        return vectors
    if vectors is None:
        return None
    if "item" not in rows.columns:
        raise KtfastError(f"{rows.name} has no items for the item features; name them with --item")
    items = rows.columns["item"].categories
    without = items[vectors.rows_of(items) < 0]
    if len(without) == len(items):
        raise KtfastError(
            f"no item of {rows.name} has item features: its items are like "
            f"{columns.listed(items[:3])}, and the table's {columns.listed(vectors.items[:3])}"
        )
    rows.note(
        len(without), f"{{}} items have no item features, such as {columns.listed(without[:1])}"
    )
    rows.reading.settle("item_features", True)
    return vectors
