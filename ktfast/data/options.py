"""How to read a log. The command line makes a flag of each field."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def option(text: str, default: Any = None, **more: Any) -> Any:
    """A dataclass field with its help and other arguments for argparse."""
    return field(default=default, metadata={"help": text, **more})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _column(text: str, **more: Any) -> Any:
    return option(f"the column with {text}", metavar="COLUMN", **more)


ROLES = (
    *("student", "item", "skill", "correct", "time", "order"),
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
    time: str | None = _column("the date or time of the answer")
    order: str | None = _column("a number that orders the answers")
    response_time: str | None = _column("the time taken, in seconds (ms if its name says so)")
    attempts: str | None = _column("the count of attempts")
    hints: str | None = _column("the count of hints")
    first_action: str | None = _column("the first action: attempt, hint or scaffold")
    metadata: Sequence[str | Path] = option(
        "a table to join on a shared column, such as items' skills",
        (),
        action="append",
        metavar="FILE",
    )
    skill_separator: str | None = option("what joins several skills in a cell, besides ~~")
    pass_mark: float | None = option(
        "the lowest score that counts as correct (default 1)", type=float
    )
    date_order: str | None = option("how to read 01/02/2024", choices=("dmy", "mdy"))
    time_unit: str | None = option("the unit of numeric times", choices=tuple(TIME_UNITS))
    encoding: str = option("the text encoding (default utf-8)", "utf-8")
    sheet: str | None = option("the Excel sheet (default: the one with answers)")
    filters: Sequence[str] = option(
        "a filter of the recognised format, such as 'paper'", (), action="append", metavar="NAME"
    )
    first: int | None = option("keep only each student's first N answers", type=int, metavar="N")
