"""Opens a file or DataFrame, finds its header, and hands out the columns that are asked for."""

import csv
import io
import itertools
import lzma
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ktfast.data import columns
from ktfast.data.formats import PYKT_SIGNATURE, key
from ktfast.data.options import ReadOptions
from ktfast.errors import KtfastError

SEPARATORS = ",\t;|"
HEAD_LINES = 30  # how far down a header may be
Columns = dict[int, pa.ChunkedArray]


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    # read(positions, those whose values seldom repeat) gives the columns by position
    read: Callable[[Collection[int], Collection[int]], Columns]
    first_line: int = 1  # of the data, for messages
    unit: str = "row"
    separator: str = ","

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.first_line + row}"


def open_bytes(path: Path) -> IO[bytes]:
    """The file's content, uncompressed as its suffix says."""
    if path.suffix.lower() == ".xz":
        return lzma.open(path)
    if path.suffix.lower() != ".zip":
        codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
        return pa.input_stream(path, compression=codec)
    with zipfile.ZipFile(path) as archive:
        names = [
            name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
        ]
        if len(names) != 1:
            raise KtfastError(
                f"{path} holds {len(names)} files; unpack it and name the one to read"
            )
        return archive.open(names[0])


def open_text(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    return io.TextIOWrapper(
        open_bytes(path), "utf-8-sig" if key(encoding) == "utf8" else encoding, errors
    )


def open_table(source: Path | pd.DataFrame, options: ReadOptions) -> Table:
    if isinstance(source, pd.DataFrame):
        named = [
            name for name in source.index.names if name is not None and name not in source.columns
        ]
        frame = source.reset_index(named) if named else source
        return _from_frame("the DataFrame", list(frame.columns), frame, first_line=0)
    if source.suffix.lower() in (".parquet", ".pq"):
        names = pyarrow.parquet.read_schema(source).names

        def read(positions: Collection[int], varied: Collection[int]) -> Columns:
            repeating = [names[i] for i in positions if i not in varied]
            table = pyarrow.parquet.read_table(
                source, columns=[names[i] for i in positions], read_dictionary=repeating
            )
            return dict(zip(positions, table.columns, strict=True))

        return Table(str(source), names, read)
    if source.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _open_workbook(source, options)
    return _open_delimited(source, options)


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many roles a row would fill as the header."""
    return len(columns.match(cells, options)) + 2 * is_pykt(cells)


def is_pykt(header: Sequence[str]) -> bool:
    return PYKT_SIGNATURE.issubset(map(key, header))


def _best_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The first row that names most roles; failing two roles, the first of the fullest."""
    scores = [header_score(row, options) if len(row) < 2000 else 0 for row in rows]
    if max(scores) < 2:
        scores = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return scores.index(max(scores))


def _from_frame(name: str, header: Sequence[Any], frame: pd.DataFrame, first_line: int) -> Table:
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

    return Table(name, [*map(str, header)], read, first_line)


def _open_workbook(path: Path, options: ReadOptions) -> Table:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False)
    if options.sheet is not None and options.sheet not in sheets:
        raise KtfastError(f"{path} has no sheet {options.sheet!r}; it has {list(sheets)}")
    tables = {}
    for name, frame in sheets.items():
        if len(frame) and options.sheet in (None, name):
            at = _best_header(frame.head(HEAD_LINES).to_numpy().tolist(), options)
            tables[name] = _from_frame(
                str(path), list(frame.iloc[at]), frame.iloc[at + 1 :], at + 2
            )
    if not tables:
        raise KtfastError(f"{path} is empty")
    with_answers = [
        name
        for name in tables
        if {"student", "correct"} <= columns.match(tables[name].header, options).keys()
    ]
    if len(with_answers) > 1:
        raise KtfastError(
            f"{path} has answers on the sheets {with_answers}; choose one with --sheet"
        )
    return tables[next(iter(with_answers or tables))]


def _open_delimited(path: Path, options: ReadOptions) -> Table:
    with open_text(path, options.encoding, "replace") as file:
        lines = [line[:100_000] for line in itertools.islice(file, HEAD_LINES)]
    if any("\0" in line for line in lines):
        raise KtfastError(
            f"{path} has NUL bytes, so it is not plain text; if it is UTF-16, pass --encoding "
            "utf-16"
        )
    if not any(map(str.strip, lines)):
        raise KtfastError(f"{path} is empty")
    rows = [next(csv.reader([line], delimiter=each), []) for line in lines for each in SEPARATORS]
    at, which = divmod(_best_header(rows, options), len(SEPARATORS))
    header, *below = rows[at * len(SEPARATORS) + which :: len(SEPARATORS)]
    separator = SEPARATORS[which]
    # Some programs end only the header, or only the rows, with a separator.
    first = next((row for row in below if len(row) > 1), header)
    if not any(map(str.strip, [*header[len(first) :], *first[len(header) :]])):
        header = (header + [""] * len(first))[: len(first)]

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        misfits = []

        def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(SEPARATORS + " "):
                return "skip"
            misfits.append(row)
            return "error"

        text = pa.dictionary(pa.int32(), pa.string())
        types = {str(i): pa.string() if i in varied else text for i in positions}
        try:
            with open_bytes(path) as file:
                table = pyarrow.csv.open_csv(
                    file,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,  # or a misfit would not know its line
                        block_size=1 << 23,
                        skip_rows=at + 1,
                        column_names=[*map(str, range(len(header)))],
                        encoding=options.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=separator,
                        newlines_in_values=True,
                        ignore_empty_lines=False,
                        invalid_row_handler=on_misfit,
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=types,
                        include_columns=list(types),
                        null_values=[""],
                        strings_can_be_null=True,
                    ),
                ).read_all()
        except pa.ArrowInvalid as error:
            if misfits:
                row = misfits[0]
                raise KtfastError(
                    f"{path}, line {row.number}: {row.actual_columns} cells under a header of "
                    f"{row.expected_columns}, in {row.text[:80]!r}. Quote cells that contain "
                    f"{separator!r}, and remove lines that are not answers"
                ) from None
            if "UTF8" in str(error):
                raise UnicodeError(error) from None
            if not any(map(any, below)):
                raise KtfastError(f"{path} has a header but no answers") from None
            raise
        return dict(zip(positions, table.columns, strict=True))

    return Table(str(path), header, read, at + 2, "line", separator)
