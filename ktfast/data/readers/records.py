"""Opens JSON records: one on each line, or an array of them."""

import re
from pathlib import Path

import pandas as pd

from ktfast.data.readers import columns, text
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Table, counted_from, from_frame
from ktfast.errors import KtfastError

# From pandas 3.1, dtype=False covers dates too.
_DATES_AS_WRITTEN = {"convert_dates": False} if pd.__version__ < "3.1" else {}


def _is_nested(value: object) -> bool:
    """A list of plain values is not: it may be an answer's skills."""
    parts = value if isinstance(value, list) else ()
    return isinstance(value, dict) or any(isinstance(part, dict | list) for part in parts)


def _nested(path: Path, where: str) -> KtfastError:
    return KtfastError(
        f"{path} has nested JSON {where}, which is not read. What is read is a flat record for "
        'each answer, on a line each or in one array: {"student": "s1", "item": "q1", "correct": 1}'
    )


def open_records(path: Path, reading: Reading) -> Table:
    text.survey(path)
    with text.open_text(path, reading.options.encoding) as file:
        start = file.read(1 << 12).lstrip()
    if not start:
        raise KtfastError(f"{path} is empty")
    if re.match(r"\[\s*[^\s{]", start):
        raise _nested(path, "arrays")
    in_lines = not start.startswith("[")
    if in_lines and re.match(r'\{\s*\n|\{\s*"[^"]*"\s*:\s*\[\s*\n', start):
        raise _nested(path, "in one object")
    with text.open_text(path, reading.options.encoding) as file:
        frame = pd.read_json(
            file,
            orient="records",
            lines=in_lines,
            dtype=False,
            convert_axes=False,
            precise_float=True,
            **_DATES_AS_WRITTEN,
        )
    nested = [
        name for name in frame if frame[name].dtype == object and frame[name].map(_is_nested).any()
    ]
    flat = frame.drop(columns=nested)
    table = from_frame(str(path), flat, counted_from(str(path), "record", 1))
    if nested and not {"correct", "answer"} & columns.match(table.header, reading).keys():
        raise _nested(path, f"under {nested[0]!r}")
    table.notes.extend(f"left out {name!r}, since nested JSON is not read" for name in nested)
    return table
