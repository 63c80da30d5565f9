"""Opens CSV and the like: finds the header and separator, and accounts for every line."""

import csv
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ktfast.data.readers import columns, text
from ktfast.data.readers.formats import TOTALS
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Columns, Table, counted_from
from ktfast.errors import KtfastError

SEPARATORS = ",\t;|"


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except csv.Error:  # a cell too long to be a column's name
        return []


def open_delimited(path: Path, reading: Reading) -> Table:
    encoding, survey = reading.options.encoding, text.survey(path)
    with text.open_text(path, encoding, "replace") as file:
        lines = file.readlines(1 << 18)[: columns.HEAD_LINES]
    if any("\0" in line for line in lines):
        raise KtfastError(
            f"{path} has NUL bytes, so it is not plain text; if it is UTF-16, pass --encoding "
            "utf-16"
        )
    if not any(map(str.strip, lines)):
        raise KtfastError(f"{path} is empty")
    rows = [_cells(line, each) for line in lines for each in SEPARATORS]
    at, which = divmod(columns.best_header(rows, reading), len(SEPARATORS))
    header, *below = rows[at * len(SEPARATORS) + which :: len(SEPARATORS)]
    separator, has_rows = SEPARATORS[which], survey.lines > at + 1
    # Some programs end only the header, or only the rows, with a separator.
    first = next((row for row in below if len(row) > 1), header)
    if not any(map(str.strip, [*header[len(first) :], *first[len(header) :]])):
        header = (header + [""] * len(first))[: len(first)]

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        if not has_rows:
            raise KtfastError(f"{path} has a header but no answers")
        repeating = pa.dictionary(pa.int32(), pa.string())
        types = {str(i): pa.string() if i in varied else repeating for i in positions}
        table = None
        try:
            table = _parse(path, encoding, separator, at + 1, len(header), types)
        finally:
            if survey.has_quotes and (table is None or at + 1 + len(table) != survey.lines):
                _refuse_stray_quote(path, encoding, separator, at + 1, len(header))
        return dict(zip(positions, table.columns, strict=True))

    return Table(str(path), header, read, counted_from(str(path), "line", at + 2), separator)


def _parse(
    path: Path, encoding: str, separator: str, skip: int, width: int, types: dict[str, pa.DataType]
) -> pa.Table:
    """A row for each record below the header, blank ones included."""
    misfits, blanks = [], []

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(SEPARATORS + " "):
            misfits.append(row)
            return "error"
        blanks.append(row.number - skip - 1)
        return "skip"

    try:
        with text.open_bytes(path) as file:
            table = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # or a misfit would not know its line
                    block_size=text.LONGEST_LINE,
                    skip_rows=skip,
                    column_names=[*map(str, range(width))],
                    encoding=encoding,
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
            advice = (
                "It looks like a totals row; remove it"
                if re.match(rf"{TOTALS}(?!\w)", row.text.lstrip(SEPARATORS + ' "'))
                else f"Quote cells that hold {separator!r}, and remove lines that are not answers"
            )
            raise KtfastError(
                f"{path}, line {row.number}: {row.actual_columns} cells under a header of "
                f"{row.expected_columns}, in {row.text[:80]!r}. {advice}"
            ) from None
        if "UTF8" in str(error):
            raise UnicodeError(error) from None
        raise
    if not blanks:
        return table
    blank = np.zeros(len(table) + len(blanks), bool)
    blank[blanks] = True
    return table.take(pa.array(np.cumsum(~blank) - 1, mask=blank))


def _refuse_stray_quote(path: Path, encoding: str, separator: str, skip: int, width: int) -> None:
    """A quoted cell may run over several lines, but not over rows, nor to the end of the file."""
    start = rf"(?:^|(?<={re.escape(separator)}))"
    closed, opening = re.compile(start + r'"[^"]*(?:""[^"]*)*"(?!")'), re.compile(start + '"')

    def numbers_in(line: str) -> tuple[int, set[int]]:
        cells = closed.sub(lambda cell: cell[0].replace(separator, " "), line).split(separator)
        return len(cells), {i for i, cell in enumerate(cells) if cell.lstrip(' "')[:1].isdigit()}

    opened, swallowed = None, False
    with text.open_text(path, encoding, "replace") as file:
        for number, line in enumerate(file, 1):
            if number <= skip or (opened is None and '"' not in line):
                continue
            if opened is not None:
                (first_width, expected), (own_width, own) = opened[1], numbers_in(line)
                if first_width >= width == own_width and (own & expected or own == expected):
                    swallowed = True
                    break
            if not opening.search(closed.sub("x", line if opened is None else '"' + line)):
                opened = None
            elif opened is None:
                opened = number, numbers_in(line)
    if opened is not None:
        what = "takes in the rows below it" if swallowed else "is never closed"
        raise KtfastError(
            f"{path}, line {opened[0]}: a cell opens with a quote that {what}; remove the quote, "
            "or quote the whole cell and double the quotes inside it"
        )
