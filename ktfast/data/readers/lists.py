"""Unpacks named lists of each student's answers: pyKT's tables and PyEdmine's files."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.data.readers import columns, values
from ktfast.data.readers.formats import (
    PYEDMINE,
    PYKT,
    USUAL_NAMES,
)
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Table, holding
from ktfast.data.readers.text import open_text
from ktfast.errors import KtfastError

_FIELD_NAMES = re.compile(r"([\w, ]+);([\w, ]*_seq[\w, ]*)")


def split_lists(
    lists: dict[str, pa.ChunkedArray | list[str]], place: Callable[[int], str]
) -> tuple[dict[str, pa.ChunkedArray], NDArray]:
    """The values of comma-joined lists, and which list of its column each came from."""
    cells, lengths = {}, None
    for name, each in lists.items():
        column = pa.chunked_array([each], pa.large_string()) if isinstance(each, list) else each
        split = pc.split_pattern(column.cast(pa.large_string()).fill_null(""), ",")
        cells[name], counts = pc.list_flatten(split), pc.list_value_length(split).to_numpy()
        lengths = counts if lengths is None else lengths
        if (counts != lengths).any():
            row = int((counts != lengths).argmax())
            raise KtfastError(
                f"{place(row)}: {counts[row]} {name} for {lengths[row]} {next(iter(lists))}; they "
                "must match"
            )
    assert lengths is not None
    return cells, np.arange(len(lengths)).repeat(lengths)


def repeated(names: Sequence[str] | pd.Index, owners: NDArray) -> pa.ChunkedArray:
    """A value for each student, as one for each of their answers."""
    return values.as_cells(values.text(pa.chunked_array([list(names)], pa.string()))[owners])


def unpack_pykt(table: Table) -> Table:
    """pyKT's tables hold a student, or a window of one, in each row."""
    names = dict.fromkeys(["responses", "uid", *PYKT.columns.values(), "selectmasks"])
    positions = {name: at[0] for name in names if (at := columns.find(table.header, name))}
    found = table.read(positions.values(), positions.values())
    lists = {name: found[position] for name, position in positions.items()}
    students = values.text(lists.pop("uid"))
    cells, owners = split_lists(lists, table.place)
    for name, each in cells.items():
        cells[name] = pc.if_else(pc.equal(pc.utf8_trim_whitespace(each), "-1"), None, each)
    if "isrepeat" in cells:  # it marks a further skill, so the answers can be numbered
        flags = values.text(cells["isrepeat"])
        further = values.marked(flags, flags.categories == "1")
        cells["isrepeat"] = pa.chunked_array([np.cumsum(~further)])
    unread = [name for i, name in enumerate(table.header) if i not in positions.values()]
    return holding(
        table,
        {"uid": values.as_cells(students[owners])} | cells,
        place=lambda row: table.place(owners[row]),
        layout=PYKT,
        packed_rows=owners,
        unread=unread,
    )


def has_field_names(path: Path, reading: Reading) -> bool:
    """PyEdmine's first line names each student's single values, and then their lists."""
    with open_text(path, reading.options.encoding, "replace") as file:
        return bool(_FIELD_NAMES.fullmatch(file.readline(1 << 12).strip()))


def unpack_fields(table: Table, path: Path, reading: Reading) -> Table:
    with open_text(path, reading.options.encoding) as file:
        groups = file.readline().strip().split(";")
        filled = [(number, line.strip()) for number, line in enumerate(file, 2) if line.strip()]
    single, several = ([name.strip() for name in group.split(",")] for group in groups)
    size = len(single) + len(several)
    if not filled:
        raise KtfastError(f"{path} has a header but no answers")

    def place(student: int) -> str:
        return f"{path}, the student at line {filled[student * size][0]}"

    if len(filled) % size:
        raise KtfastError(
            f"{place(len(filled) // size)}: some of the {size} lines that line 1 names are missing"
        )
    found = {
        name: [line.rstrip(",") for _, line in filled[at::size]]
        for at, name in enumerate(single + several)
    }
    cells, owners = split_lists({name: found[name] for name in several}, place)
    cells = {name: repeated(found[name], owners) for name in single} | cells
    numbered = not (reading.options.student or columns.find(single, USUAL_NAMES["student"]))
    if numbered:
        cells["student"] = repeated(pd.RangeIndex(1, len(filled) // size + 1).astype(str), owners)
    return holding(
        table,
        cells,
        place=lambda row: place(owners[row]),
        layout=PYEDMINE,
        own_students=numbered,
        numbered=numbered,
    )
