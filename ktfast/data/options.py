"""How to read a log. The command line makes a flag of each field."""

import difflib
import inspect
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ktfast.data.measures import MEASURES
from ktfast.errors import KtfastError

if TYPE_CHECKING:
    import pandas as pd  # too slow to import for --help


def option(text: str, default: Any = None, **more: Any) -> Any:
    """A dataclass field with its help and other arguments for argparse."""
    return field(default=default, metadata={"help": text, **more})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _column(text: str, **more: Any) -> Any:
    return option(f"the column with {text}", metavar="COLUMN", **more)


def _measure(name: str) -> Any:
    return _column(MEASURES[name].meaning)


def _columns(text: str) -> Any:
    return option(text, (), action="append", metavar="COLUMN")


_OTHER_ROLES = ("student", "item", "skill", "correct", "answer", "key", "time", "order", "bundle")
ROLES = tuple(dict.fromkeys([*_OTHER_ROLES, *MEASURES]))
_FEATURE_LISTS = ("features", "after_features", "categorical", "trusted")
PROTOCOLS = ("default", "paper")
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": 86400.0}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """A column left as None is recognised by its name; "" leaves a recognised one out."""

    student: str | None = _column("the student")
    item: str | Sequence[str] | None = _column("the item; repeat to join several", action="append")
    skill: str | Sequence[str] | None = _column("the skills; repeat for several", action="append")
    correct: str | None = _column("the outcome")
    answer: str | None = _column("what the student chose, to mark against --key")
    key: str | None = _column("the right choice")
    time: str | None = _measure("time")
    order: str | None = _column("a number that orders the answers")
    bundle: str | None = _column("an id shared by answers that were submitted together")
    response_time: str | None = _measure("response_time")
    attempts: str | None = _measure("attempts")
    hints: str | None = _measure("hints")
    first_action: str | None = _measure("first_action")
    features: Sequence[str] = _columns("further columns that are known before each answer")
    after_features: Sequence[str] = _columns("further columns that are known only after it")
    categorical: Sequence[str] = _columns("features whose numbers are labels, and not amounts")
    trusted: Sequence[str] = _columns(
        "features that are known before the answer, although they give outcomes away"
    )
    item_features: "str | Path | pd.DataFrame | Mapping[Any, Any] | None" = option(
        "a table with a row of numbers for each item, such as embeddings of their texts",
        metavar="FILE",
    )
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
    for name in options.keys() & _FEATURE_LISTS:
        given = () if options[name] is None else options[name]
        lists[name] = [*map(str, [given] if isinstance(given, (str, int)) else given)]
    if isinstance(table := options.get("item_features"), (str, os.PathLike)):
        lists["item_features"] = Path(table).expanduser()
    return ReadOptions(**options | lists | plain)


def docstring_entry(name: str, text: str) -> str:
    """An option's help, as an entry under `Args`."""
    line = f"{name}: {text[0].upper()}{text[1:]}."
    return textwrap.fill(line, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)


def spell_out[Call: Callable[..., Any]](function: Call) -> Call:
    """Puts each option in place of `**options`, in the function's signature and docstring."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    added = inspect.signature(ReadOptions).parameters.values()
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *added])
    entries = []
    for each in fields(ReadOptions):
        text = each.metadata["help"].replace("; repeat", "; a list")
        if choices := each.metadata.get("choices"):
            text += f". One of {', '.join(map(repr, choices))}"
        entries.append(docstring_entry(each.name, text))
    text = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = text.replace("    **options: Those of `ReadOptions`.", "\n".join(entries))
    return function
