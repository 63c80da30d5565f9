"""Opens a sheet of an Excel workbook, within a limit on its extent."""

from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ktfast.data.readers import columns
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Columns, Table, check_width, counted_from
from ktfast.errors import KtfastError

MOST_CELLS = 50_000_000  # rows times the widest row
MOST_ROWS = 1_048_576  # Excel's own limit, which a file can claim to pass


def _rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    """As text, each as far as its last value. pandas would first pad the sheet to a rectangle."""
    sheet.reset_dimensions()  # what a file declares is often wrong
    widest = visited = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = ["" if value is None else str(value) for value in values]
        visited += len(row)
        while row and not row[-1]:
            row.pop()
        widest = max(widest, len(row))
        check_width(f"{path}, row {number},", len(row))
        if max(number * widest, visited) > MOST_CELLS or number > MOST_ROWS:
            raise KtfastError(
                f"{path}, row {number}: the sheet {sheet.title!r} extends past the limit of "
                f"{MOST_CELLS:,} cells in {MOST_ROWS:,} rows; delete stray cells, or save it as CSV"
            )
        yield row


def open_workbook(path: Path, reading: Reading) -> Table:
    import openpyxl  # slow to import

    chosen = reading.options.sheet
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        if chosen is not None and chosen not in book.sheetnames:
            raise KtfastError(f"{path} has no sheet {chosen!r}; it has {book.sheetnames}")
        headers = {}
        for sheet in book.worksheets:
            if chosen in (None, sheet.title):
                head = list(islice(_rows(path, sheet), columns.HEAD_LINES))
                if any(head):
                    at = columns.best_header(head, reading)
                    headers[sheet.title] = at, head[at]
        if not headers:
            raise KtfastError(f"{path} is empty")
        with_answers = [
            name
            for name, (_, header) in headers.items()
            if {"student", "correct"} <= columns.match(header, reading).keys()
        ]
        if len(with_answers) > 1:
            raise KtfastError(
                f"{path} has answers on the sheets {with_answers}; choose one with --sheet"
            )
        name = next(iter(with_answers or headers))
        at, header = headers[name]
        rows = list(islice(_rows(path, book[name]), at + 1, None))
    while rows and not rows[-1]:  # formatted, but holding nothing
        rows.pop()

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        cells = {i: [row[i] or None if i < len(row) else None for row in rows] for i in positions}
        return {i: pa.chunked_array([each], pa.string()) for i, each in cells.items()}

    return Table(str(path), header, read, counted_from(str(path), "row", at + 2))
