"""Unpacks files with lists of each student's answers: sequence files, pyKT's and PyEdmine's."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.data import columns, values
from ktfast.data.formats import (
    LINE_NAMES,
    PYEDMINE,
    PYKT,
    SEQUENCE_FORMATS,
    SEQUENCE_LINES,
    USUAL_NAMES,
)
from ktfast.data.readers.delimited import SEPARATORS
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Table, holding
from ktfast.data.readers.text import open_text
from ktfast.errors import KtfastError

_ANSWER = r"(?:[01](?:\.0+)?(?:e\+0+)?|true|false)"
_ANSWERS = re.compile(rf"(?i){_ANSWER}(?:,{_ANSWER})*")
_FIELD_NAMES = re.compile(r"([\w, ]+);([\w, ]*_seq[\w, ]*)")
_TITLE_LINES = 5


def _unpack(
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


def _repeated(names: Sequence[str] | pd.Index, owners: NDArray) -> pa.ChunkedArray:
    return values.as_cells(values.text(pa.chunked_array([list(names)], pa.string()))[owners])


def looks_like_blocks(path: Path, reading: Reading) -> bool:
    """Whether the file starts as a sequence file does: a short header, then lists of numbers."""
    _, lines = _lines(path, reading, 1 << 20)
    return any(
        lines[top].count(",") <= 1
        and any(
            _ANSWERS.fullmatch(line) or re.fullmatch(r"[\d,]+", line)
            for line in lines[top + 2 : top + 4]
        )
        for top in range(min(len(lines), _TITLE_LINES + 1))
    )


def _lines(path: Path, reading: Reading, size: int = -1) -> tuple[list[int], list[str]]:
    """The lines that hold something, comma-separated and bare, with their numbers."""
    with open_text(path, reading.options.encoding, "strict" if size < 0 else "replace") as file:
        content = "".join(file.readlines(size))
    content = re.sub(r"(?i)\Asep=.", "", content)
    separator = max(SEPARATORS, key=content.count)
    content = content.replace('"', "").replace(separator, ",")
    if " " in content:
        content = re.sub(r" *, *", ",", content)
    lines = [line.strip().rstrip(",") for line in content.split("\n")]
    return [number for number, line in enumerate(lines, 1) if line], [
        line for line in lines if line
    ]


def _first_fault(lines: list[str], top: int, size: int) -> tuple[int, str] | None:
    """Where, and why, `lines[top:]` stop being blocks of `size` lines."""
    roles = SEQUENCE_LINES[size]
    for start in range(top, len(lines), size):
        header, *block = lines[start : start + size]
        if header.count(",") > 1:
            return start, "a student's header (a length, an id, or index,id) should be here"
        lists = {
            role: line for role, line in zip(roles, block, strict=False) if size < 6 or line != "NA"
        }
        counts = [line.count(",") + 1 for line in lists.values()]
        for role, count in zip(lists, counts, strict=True):
            at = start + 1 + roles.index(role)
            if count != counts[0]:
                return (
                    at,
                    f"{count} {LINE_NAMES[role]} follow {counts[0]} "
                    f"{LINE_NAMES[next(iter(lists))]}; they must match",
                )
            if role == "correct" and not _ANSWERS.fullmatch(lists[role]):
                value = next(
                    each for each in lists[role].split(",") if not _ANSWERS.fullmatch(each)
                )
                return at, f"the answer {value!r} is neither 0 nor 1"
        if len(block) < len(roles) or "correct" not in lists:
            return start + len(
                block
            ), f"this student lacks some of the {size} lines that the others have"
    return None


def _layout(path: Path, numbers: list[int], lines: list[str]) -> tuple[int, int]:
    """How many title lines there are, and how many lines each student has."""
    faults = []
    for top in range(min(len(lines), _TITLE_LINES + 1)):
        if top and not re.search(r"[^\W\d]", lines[top - 1]):
            break  # a title has words in it
        tried = {size: _first_fault(lines, top, size) for size in SEQUENCE_LINES}
        fitting = [size for size, fault in tried.items() if fault is None]
        if len(fitting) > 1:  # only when every history is very short; then headers may be lengths
            fitting = [
                size for size in fitting if _are_lengths(lines[top::size], lines[top + 2 :: size])
            ] or fitting
        if len(fitting) > 1:
            raise KtfastError(
                f"{path} could have {fitting[0]} or {fitting[1]} lines a student; make each header "
                "the history's length"
            )
        if fitting:
            return top, fitting[0]
        faults += [fault for fault in tried.values() if fault]
    at, why = max(faults, key=lambda fault: fault[0])
    raise KtfastError(f"{path}, line {numbers[at]}: {why}")


def _are_lengths(headers: list[str], lists: list[str]) -> bool:
    return all(
        header.split(",")[-1] == str(line.count(",") + 1)
        for header, line in zip(headers, lists, strict=True)
    )


def _skills_come_first(path: Path, first: list[str], second: list[str], reading: Reading) -> bool:
    """Either line of ids may be the items, which far outnumber the skills."""
    if order := reading.get("line_order"):
        return bool(order == "skills-first")
    upper, lower = (len({*",".join(lines).split(",")}) for lines in (first, second))
    if upper >= 3 * lower > 3:
        reading.settle("line_order", "items-first")
    elif lower >= 3 * upper > 3:
        return bool(reading.settle("line_order", "skills-first"))
    elif lower > max(upper, 20):
        raise KtfastError(
            f"{path} has {upper:,} ids on each student's first line and {lower:,} on the second, "
            "so either could be the items; pass --line-order items-first or skills-first"
        )
    return False


def unpack_blocks(table: Table, path: Path, reading: Reading) -> Table:
    numbers, lines = _lines(path, reading)
    top, size = _layout(path, numbers, lines)
    headers = lines[top::size]
    found = {role: lines[at::size] for at, role in enumerate(SEQUENCE_LINES[size], top + 1)}
    notes = [f"skipped {top} title lines"] * bool(top)
    if size == 4 and _skills_come_first(path, found["item"], found["skill"], reading):
        found["item"], found["skill"] = found["skill"], found["item"]
        notes.append("each student's skills are on the line before their items")
    if size == 6:  # NA stands for a line that is absent
        blanks = ["," * line.count(",") for line in found["correct"]]
        found = {
            role: [b if line == "NA" else line for line, b in zip(lists, blanks, strict=True)]
            for role, lists in found.items()
            if set(lists) != {"NA"}
        }

    def place(student: int) -> str:
        return f"{path}, the student at line {numbers[top + student * size]}"

    cells, owners = _unpack({LINE_NAMES[role]: lists for role, lists in found.items()}, place)
    # A header may be a length, so it names the student only if no two are alike.
    by_length = _are_lengths(headers, found["correct"])
    names = pd.Index(
        [header.split(",")[0 if by_length or size == 6 else -1] for header in headers], dtype=str
    )
    numbered = not names.is_unique or (by_length and "," not in headers[0])
    if numbered:
        names = pd.RangeIndex(1, len(headers) + 1).astype(str)
    return holding(
        table,
        {"student": _repeated(names, owners)} | cells,
        place=lambda row: place(owners[row]),
        layout=SEQUENCE_FORMATS[size],
        own_students=True,
        numbered=numbered,
        notes=notes,
    )


def unpack_pykt(table: Table) -> Table:
    """pyKT's tables hold a student, or a window of one, in each row."""
    names = dict.fromkeys(["responses", "uid", *PYKT.columns.values(), "selectmasks"])
    positions = {name: at[0] for name in names if (at := columns.find(table.header, name))}
    found = table.read(positions.values(), positions.values())
    lists = {name: found[position] for name, position in positions.items()}
    students = values.text(lists.pop("uid"))
    cells, owners = _unpack(lists, table.place)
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
    cells, owners = _unpack({name: found[name] for name in several}, place)
    cells = {name: _repeated(found[name], owners) for name in single} | cells
    numbered = not (reading.options.student or columns.find(single, USUAL_NAMES["student"]))
    if numbered:
        cells["student"] = _repeated(pd.RangeIndex(1, len(filled) // size + 1).astype(str), owners)
    return holding(
        table,
        cells,
        place=lambda row: place(owners[row]),
        layout=PYEDMINE,
        own_students=numbered,
        numbered=numbered,
    )
