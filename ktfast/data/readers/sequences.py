"""Unpacks sequence files: for each student, a header and then a line for each role."""

import re
from pathlib import Path

import pandas as pd

from ktfast.data.readers.delimited import SEPARATORS
from ktfast.data.readers.formats import (
    LINE_NAMES,
    SEQUENCE_FORMATS,
    SEQUENCE_LINES,
)
from ktfast.data.readers.lists import repeated, split_lists
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Table, holding
from ktfast.data.readers.text import open_text
from ktfast.errors import KtfastError

_ANSWER = r"(?:[01](?:\.0+)?(?:e\+0+)?|true|false)"
_ANSWERS = re.compile(rf"(?i){_ANSWER}(?:,{_ANSWER})*")
_TITLE_LINES = 5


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

    cells, owners = split_lists({LINE_NAMES[role]: lists for role, lists in found.items()}, place)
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
        {"student": repeated(names, owners)} | cells,
        place=lambda row: place(owners[row]),
        layout=SEQUENCE_FORMATS[size],
        own_students=True,
        numbered=numbered,
        notes=notes,
    )
