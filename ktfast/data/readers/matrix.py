"""Unpacks a response matrix: a row for each student, and a column for each item."""

import re

import numpy as np
import pandas as pd

from ktfast.data.readers import columns, outcomes, values
from ktfast.data.readers.formats import MATRIX, TOTALS, key
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Table, holding
from ktfast.errors import KtfastError

_ROW_NAMES = ("", "id", "name", "unnamed0")  # a first column that names the rows


def _may_be_matrix(header: list[str], reading: Reading) -> bool:
    """Whether nothing in the header names an item or a skill, and it is not a row of numbers."""
    roles = columns.match(header, reading)
    named = any(getattr(reading.options, role) for role in ("item", "skill", "correct", "answer"))
    names = [name.strip() for name in header[1:] if name.strip()]
    has_words = any(re.search(r"[^\W\d]", name) and not outcomes.is_word(name) for name in header)
    return (
        not (named or roles.keys() & {"item", "skill"})
        and has_words
        and len(set(names)) == len(names) > 0
    )


def unpack(table: Table, reading: Reading) -> Table | None:
    """A row for each cell. None unless students have a row each, and two columns have outcomes."""
    header, roles = table.header, columns.match(table.header, reading)
    if not _may_be_matrix(header, reading) or (reading.options.student and "student" not in roles):
        return None
    cells = [*map(values.text, table.read_all())]
    named_by = roles["student"][0][0] if "student" in roles else None
    if named_by is None and key(header[0]) in _ROW_NAMES:
        named_by = 0
    taken = {named_by, *(i for found in roles.values() for each in found for i in each)}
    items, left_out = [], []
    for i, name in enumerate(header):
        is_item = name.strip() and i not in taken and not re.fullmatch(TOTALS, name.strip())
        if is_item and outcomes.are_scores(cells[i].categories):
            items.append(i)
        elif name.strip() and i != named_by:
            left_out.append(name.strip())
    count = len(cells[0])
    if named_by is None:
        blank = np.logical_and.reduce([each.codes < 0 for each in cells])
        numbers = np.where(blank, -1, np.cumsum(~blank) - 1)
        students = pd.Categorical.from_codes(numbers, pd.RangeIndex(1, count + 1).astype(str))
    else:
        students = cells[named_by]
    repeated = np.count_nonzero(students.codes >= 0) > len(students.categories)
    if len(items) < 2 or repeated or (named_by is None and left_out):
        return None
    if reading.get("pass_mark") is None:
        _refuse_other_numbers(table, cells, items, students)

    rows, width = np.arange(count).repeat(len(items)), len(items)
    scores = pd.api.types.union_categoricals([cells[i] for i in items])
    names = pd.Index([header[i] for i in items], dtype=str)
    unpacked = {
        reading.options.student or "student": students[rows],
        "item": pd.Categorical.from_codes(np.tile(np.arange(width), count), names),
        "correct": scores[np.arange(len(scores)).reshape(width, count).T.ravel()],
    }
    if left_out:
        table.notes.append(f"these columns are not items: {columns.listed(left_out)}")
    return holding(
        table,
        {name: values.as_cells(each) for name, each in unpacked.items()},
        place=lambda row: f"{table.place(row // width)}, under {names[row % width]!r}",
        layout=MATRIX,
        packed_rows=rows,
        unread=left_out,
        own_students=named_by is None,
        numbered=named_by is None,
    )


def _refuse_other_numbers(
    table: Table, cells: list[pd.Categorical], items: list[int], students: pd.Categorical
) -> None:
    """They could be an item's marks, or something else about the student, such as an age."""
    totals = values.marked(students, students.categories.str.fullmatch(TOTALS))
    for i in items:
        large = pd.to_numeric(cells[i].categories, errors="coerce") > 1
        if (rows := values.marked(cells[i], large) & ~totals & (students.codes >= 0)).any():
            raise KtfastError(
                f"{table.place(int(rows.argmax()))}: the matrix has numbers above 1 under "
                f"{table.header[i]!r}; remove that column if it is not an item, or else give the "
                "lowest correct score with --pass-mark"
            )
