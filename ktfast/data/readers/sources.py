"""Opens a file or DataFrame of any kind and layout as a table with a row for each answer."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ktfast.data.readers import columns, lists, matrix, sequences
from ktfast.data.readers.delimited import open_delimited
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.records import open_records
from ktfast.data.readers.table import (
    Columns,
    Table,
    check_width,
    counted_from,
    from_frame,
    with_constant,
)
from ktfast.data.readers.workbook import open_workbook
from ktfast.errors import KtfastError

_FRAME = "the DataFrame"
_UNREADABLE = (
    OSError,
    EOFError,
    ImportError,
    LookupError,
    SyntaxError,  # of XML
    ValueError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@contextmanager
def explained(name: object, reading: Reading) -> Iterator[None]:
    """Turns what the parsers raise into a message that names the file."""
    try:
        yield
    except KtfastError:
        raise
    except UnicodeError as error:
        raise KtfastError(
            f"{name} is not {reading.options.encoding} text; save it as UTF-8, or name its "
            f"encoding, as in --encoding cp1252 ({error})"
        ) from None
    except _UNREADABLE as error:
        raise KtfastError(f"cannot read {name}: {error}") from error


def _open_frame(source: pd.DataFrame) -> Table:
    named = [name for name in source.index.names if name is not None and name not in source.columns]
    frame = source.reset_index(named) if named else source
    return replace(from_frame(_FRAME, frame, counted_from(_FRAME, "row", 0)), index=source.index)


def _open_parquet(path: Path) -> Table:
    names = pyarrow.parquet.read_schema(path).names

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        repeating = [names[i] for i in positions if i not in varied]
        table = pyarrow.parquet.read_table(
            path, columns=[names[i] for i in positions], read_dictionary=repeating
        )
        return dict(zip(positions, table.columns, strict=True))

    return Table(str(path), names, read, counted_from(str(path), "row", 1))


def _open_file(path: Path, reading: Reading) -> Table:
    suffix = path.suffix.lower()
    if path.stat().st_size == 0:
        raise KtfastError(f"{path} is empty")
    if suffix in (".parquet", ".pq"):
        return _open_parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return open_workbook(path, reading)
    if suffix in (".xls", ".ods"):
        raise KtfastError(f"{path} is a kind of spreadsheet that is not read; save it as .xlsx")
    if {".json", ".jsonl", ".ndjson"} & {each.lower() for each in path.suffixes[-2:]}:
        return open_records(path, reading)
    return open_delimited(path, reading)


def open_table(source: Path | pd.DataFrame, reading: Reading) -> Table:
    """The table as it stands."""
    if isinstance(source, pd.DataFrame):
        return _open_frame(source)
    with explained(source, reading):
        table = _open_file(source, reading)

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        check_width(source, len(table.header))
        with explained(source, reading):
            return table.read(positions, varied)

    return replace(table, read=read)


def open_answers(source: Path | pd.DataFrame, reading: Reading) -> Table:
    """The table, with any lists or matrix unpacked."""
    table = open_table(source, reading)
    with explained(table.name, reading):
        if columns.is_pykt(table.header):
            return lists.unpack_pykt(table)
        is_text = isinstance(source, Path) and table.separator
        if is_text and columns.header_score(table.header, reading) < 2:
            if lists.has_field_names(source, reading):
                return lists.unpack_fields(table, source, reading)
            if sequences.looks_like_blocks(source, reading):
                return _matrix_or_blocks(table, source, reading)
        check_width(table.name, len(table.header))
        if isinstance(source, Path) and columns.recognise(table.header).student_from_file:
            if "student" in columns.match(table.header, reading):
                return table
            return with_constant(table, "student", source.name.split(".")[0])
        return matrix.unpack(table, reading) or table


def _matrix_or_blocks(table: Table, path: Path, reading: Reading) -> Table:
    """Both have lines of numbers, but only a matrix is a table with names above them."""
    try:
        unpacked = matrix.unpack(table, reading)
    except KtfastError:
        if "student" in columns.match(table.header, reading):
            raise
        unpacked = None
    return unpacked or sequences.unpack_blocks(table, path, reading)
