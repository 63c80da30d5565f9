"""How to read a log. The command line makes a flag of each field."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ktfast.errors import KtfastError


def option(text: str, default: Any = None, **more: Any) -> Any:
    """A dataclass field with its help and other arguments for argparse."""
    return field(default=default, metadata={"help": text, **more})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _column(text: str, **more: Any) -> Any:
    return option(f"the column with {text}", metavar="COLUMN", **more)


ROLES = (
    *("student", "item", "skill", "correct", "answer", "key", "time", "order", "bundle"),
    *("response_time", "attempts", "hints", "first_action"),
)
PROTOCOLS = ("default", "paper")
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": 86400.0}


@dataclass(frozen=True)
class ReadOptions:
    """A column left as None is recognised by its name; "" leaves a recognised one out."""

    student: str | None = _column("the student")
    item: str | Sequence[str] | None = _column("the item; repeat to join several", action="append")
    skill: str | Sequence[str] | None = _column("the skills; repeat for several", action="append")
    correct: str | None = _column("the outcome")
    answer: str | None = _column("what the student chose, to mark against --key")
    key: str | None = _column("the right choice")
    time: str | None = _column("the date or time of the answer")
    order: str | None = _column("a number that orders the answers")
    bundle: str | None = _column("an id shared by answers that were submitted together")
    response_time: str | None = _column("the time taken")
    attempts: str | None = _column("the count of attempts")
    hints: str | None = _column("the count of hints")
    first_action: str | None = _column("the first action: attempt, hint or scaffold")
    metadata: Sequence[str | Path] = option(
        "a table to join on a shared column, such as items' skills",
        (),
        action="append",
        metavar="FILE",
    )
    join_on: Sequence[str] = option(
        "the column to join metadata on, or LOG=METADATA where their names differ",
        (),
        action="append",
        metavar="COLUMN",
    )
    skill_separator: str | None = option(
        "what joins several skills in a cell, besides ~~; '[]' for lists, '~~' for nothing else"
    )
    pass_mark: float | None = option(
        "the lowest score that counts as correct (default 1)", type=float
    )
    no_response: str | None = option(
        "the score that means no answer was given (default -1, beside 0); '' for none",
        metavar="SCORE",
    )
    date_order: str | None = option("how to read 01/02/2024", choices=("dmy", "mdy"))
    time_unit: str | None = option(
        "the unit of numeric times; 'unix' goes by their size, and 'spreadsheet' is day numbers",
        choices=(*TIME_UNITS, "unix", "spreadsheet"),
    )
    response_time_unit: str | None = option("the unit of response times", choices=tuple(TIME_UNITS))
    decimal: str | None = option(
        "the decimal mark, where 1,234 could be either", choices=(".", ",")
    )
    file_order: str | None = option(
        "how the file lists answers that nothing else orders",
        choices=("oldest-first", "newest-first"),
    )
    line_order: str | None = option(
        "which comes first in a 4-line sequence file", choices=("items-first", "skills-first")
    )
    ties: str | None = option(
        "whether answers that share a time were submitted together",
        choices=("together", "sequence"),
    )
    skill_rows: str | None = option(
        "whether rows that differ only in skill are one answer; 'adjacent' merges an item's "
        "neighbouring rows whatever their times",
        choices=("merge", "adjacent", "separate"),
    )
    duplicates: str | None = option(
        "whether rows that repeat the student, time, item and skill are further attempts",
        choices=("keep", "drop"),
    )
    encoding: str = option("the text encoding (default utf-8)", "utf-8")
    sheet: str | None = option("the Excel sheet (default: the one with answers)")
    filters: Sequence[str] = option(
        "a filter of the recognised format, such as 'paper'", (), action="append", metavar="NAME"
    )
    first: int | None = option("keep only each student's first N answers", type=int, metavar="N")


def checked(options: dict[str, Any]) -> ReadOptions:
    known = {each.name: each for each in fields(ReadOptions)}
    for name, value in options.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, 0)[0]
            raise KtfastError(f"there is no reading option {name!r}; did you mean {close!r}?")
        choices = known[name].metadata.get("choices")
        if choices and value is not None and value not in choices:
            raise KtfastError(f"{name} must be one of {choices}; got {value!r}")
    if options.get("first") is not None and options["first"] < 1:
        raise KtfastError(f"first must be at least 1; got {options['first']}")
    # A model saves these as JSON, which has no place for NumPy's numbers.
    kinds = {"pass_mark": float, "no_response": str}
    plain = {name: kinds[name](options[name]) for name in kinds if options.get(name) is not None}
    lists: dict[str, Any] = {
        name: [options[name]]
        for name in ("metadata", "join_on", "filters")
        if isinstance(options.get(name), (str, os.PathLike))
    }
    return ReadOptions(**options | lists | plain)
