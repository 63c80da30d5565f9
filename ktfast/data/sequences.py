"""Reads files that hold each student's answers as lists: sequence files and pyKT's tables."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.data import columns, rows, values
from ktfast.data.formats import PYKT_LISTS, SEQUENCE_LINES, Format
from ktfast.data.options import ReadOptions
from ktfast.data.sources import SEPARATORS, Table, open_text
from ktfast.data.values import Column
from ktfast.errors import KtfastError

_PYKT = Format("pyKT", "", {}, separators={"skills": "_", "concepts": "_"})
_NAMES = {
    "item": "items",
    "skill": "skills",
    "correct": "answers",
    "time": "timestamps (ms)",
    "response_time": "time spent (ms)",
}
_ANSWER = r"(?:[01](?:\.0+)?(?:e\+0+)?|true|false)"
_ANSWERS = re.compile(rf"(?i){_ANSWER}(?:,{_ANSWER})*")
_TITLE_LINES = 5


def _split(lists: pa.Array | pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray]:
    """All the values of comma-joined lists, and how many each list had."""
    split = pc.split_pattern(lists.cast(pa.large_string()).fill_null(""), ",")
    flat = pc.list_flatten(split)
    chunks = flat.chunks if isinstance(flat, pa.ChunkedArray) else [flat]
    return pa.chunked_array(chunks, flat.type), np.asarray(pc.list_value_length(split))


def _place(lengths: NDArray, of_list: Callable[[int], str]) -> Callable[[int], str]:
    return lambda row: of_list(int(np.searchsorted(np.cumsum(lengths), row, "right")))


def _without(found: dict[str, list[Column]], options: ReadOptions) -> dict[str, list[Column]]:
    """Lists have no names to choose from, but a role can be left out."""
    return {
        role: parts
        for role, parts in found.items()
        if role == "correct" or getattr(options, role, None) not in ("", [""])
    }


def looks_like_blocks(path: Path, options: ReadOptions) -> bool:
    """Whether the file starts as a sequence file does: a short header, then lists of numbers."""
    _, lines = _lines(path, options, 1 << 20)
    return any(
        lines[top].count(",") <= 1
        and any(
            _ANSWERS.fullmatch(line) or re.fullmatch(r"[\d,]+", line)
            for line in lines[top + 2 : top + 4]
        )
        for top in range(min(len(lines), _TITLE_LINES + 1))
    )


def _lines(path: Path, options: ReadOptions, size: int = -1) -> tuple[list[int], list[str]]:
    """The lines that hold something, comma-separated and bare, with their numbers."""
    with open_text(path, options.encoding, "strict" if size < 0 else "replace") as file:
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
                    f"{count} {_NAMES[role]} follow {counts[0]} {_NAMES[next(iter(lists))]}; they "
                    "must match",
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


def read_blocks(path: Path, options: ReadOptions) -> rows.Rows:
    numbers, lines = _lines(path, options)
    top, size = _layout(path, numbers, lines)
    roles, headers = SEQUENCE_LINES[size], lines[top::size]
    answers = lines[top + 1 + roles.index("correct") :: size]
    lengths = np.array([line.count(",") + 1 for line in answers])
    found = {}
    for offset, role in enumerate(roles, top + 1):
        lists = lines[offset::size]
        if size == 6:
            if set(lists) == {"NA"}:
                continue
            lists = [
                "," * (count - 1) if line == "NA" else line
                for line, count in zip(lists, lengths, strict=True)
            ]
        at = numbers[offset::size]
        place = _place(lengths, lambda block, at=at: f"{path}, line {at[block]}")  # type: ignore[misc]
        found[role] = [Column(_NAMES[role], _split(pa.array(lists, pa.large_string()))[0], place)]
    layout = (
        replace(_PYKT, name="pyKT data.txt")
        if size == 6
        else Format(f"{size}-line sequence file", "", {})
    )
    result = rows.parse(str(path), layout, _without(found, options), options)

    # A header may be a length, so it names the student only if no two are alike.
    by_length = _are_lengths(headers, answers)
    names = pd.Index(
        [header.split(",")[0 if by_length or size == 6 else -1] for header in headers], dtype=str
    )
    if not names.is_unique or (by_length and "," not in headers[0]):
        names = pd.RangeIndex(1, len(headers) + 1).astype(str)
    result.columns["student"] = pd.Categorical.from_codes(
        np.repeat(np.arange(len(names)), lengths), names
    )
    result.in_blocks = True
    result.note(top, "skipped {} title lines")
    return result


def read_pykt(table: Table, options: ReadOptions) -> rows.Rows:
    positions = {
        role: at[0]
        for role, name in (PYKT_LISTS | {"student": "uid"}).items()
        if (at := columns.find(table.header, name))
    }
    cells = table.read(list(positions.values()), list(positions.values()))
    students = values.text(cells[positions.pop("student")])
    present = pa.array(students.codes >= 0)
    lengths = _split(cells[positions["correct"]].filter(present))[1]
    lines = np.flatnonzero(students.codes >= 0)
    place = _place(lengths, lambda row: table.place(int(lines[row])))
    found = {}
    for role, position in positions.items():
        flat, counts = _split(cells[position].filter(present))
        name = table.header[position] + (" (ms)" if role in ("time", "response_time") else "")
        if (counts != lengths).any():
            row = int((counts != lengths).argmax())
            raise KtfastError(
                f"{table.place(int(lines[row]))}: {counts[row]} {name} for {lengths[row]} "
                "responses; they must match"
            )
        padding = pc.equal(pc.utf8_trim_whitespace(flat), "-1")
        found[role] = [Column(name, pc.if_else(padding, None, flat), place)]
    flags = {
        role: values.numbers(found.pop(role)[0]) == 1
        for role in ("mask", "repeat")
        if role in found
    }
    result = rows.parse(
        table.name, replace(_PYKT, order_is_id="repeat" in flags), _without(found, options), options
    )
    result.columns["student"] = students[np.repeat(lines, lengths)]
    if "repeat" in flags:
        result.columns["order"] = np.cumsum(~flags["repeat"])
    result.drop(
        (result.columns["correct"] < 0) | ~flags.get("mask", np.True_),
        "are padding, or repeat an earlier window",
    )
    return result
