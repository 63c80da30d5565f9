"""`read_log`: from whatever the user has to a `Log`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from ktfast.data import fetch
from ktfast.data.log import Log
from ktfast.data.options import PROTOCOLS, ReadOptions, checked, spell_out
from ktfast.data.readers import long_tables, rows, sources
from ktfast.data.readers.assemble import assemble
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Table, stack
from ktfast.errors import KtfastError, warn

type Source = str | os.PathLike | pd.DataFrame
_FOR_ALL_FILES = {"date_order", "decimal", "no_response", "skill_separator", "features"}


class _Reader[**Options](Protocol):
    def __call__(
        self,
        data: Source | Sequence[Source],
        protocol: str = "default",
        *_: Options.args,
        **options: Options.kwargs,
    ) -> Log: ...


def _with_keywords_of[**Options](
    options: Callable[Options, ReadOptions],
) -> Callable[[Callable[..., Log]], _Reader[Options]]:
    """Shows the options as keywords, to type checkers and to `help`."""

    def decorate(function: Callable[..., Log]) -> _Reader[Options]:
        return spell_out(function)

    return decorate


@_with_keywords_of(ReadOptions)
def read_log(data: Source | Sequence[Source], protocol: str = "default", **options: Any) -> Log:
    """Reads students' answers, puts them in order, and makes one answer of each.

    A column that no option names is recognised by its name, and "" leaves a recognised one out.

    Args:
        data: A file, a DataFrame, a fetched benchmark's name, or a list of them.
        protocol: With "paper" the rows of a multi-skill answer stay separate, which leaks labels
            as published tables do.
        **options: Those of `ReadOptions`.

    Returns:
        The log. Each of its `notes` is also a `KtfastWarning`.

    Raises:
        KtfastError: The data cannot be read, or could mean two things. It names the remedy.

    Example:
        >>> log = ktfast.read_log(answers.rename(columns={"student": "who"}), student="who")
        >>> len(log.students)
        60
        >>> log = ktfast.read_log(answers.assign(late=answers["order"] > 10), features=["late"])
        >>> log.features["late"].before
        True
    """
    return _read(data, protocol, checked(options), {}, False)


def as_log(
    data: Log | Source | Sequence[Source],
    protocol: str | None,
    saved: dict[str, Any] | None = None,
    questions: bool = False,
    /,
    **options: Any,
) -> Log:
    """Reads `data` as the log that gave the reading `saved` was, unless it is a log already.

    With `questions`, rows that have no outcome are kept.
    """
    if not isinstance(data, Log):
        return _read(data, protocol or "default", checked(options), saved or {}, questions)
    if options:
        raise KtfastError(f"the log has been read already, so {next(iter(options))} cannot apply")
    if protocol not in (None, data.protocol):
        raise KtfastError(
            f"the log was read under the {data.protocol} protocol; use read_log(..., "
            f"protocol={protocol!r})"
        )
    return data


def _read(
    data: Source | Sequence[Source],
    protocol: str,
    options: ReadOptions,
    saved: dict[str, Any],
    questions: bool,
) -> Log:
    if protocol not in PROTOCOLS:
        raise KtfastError(f"protocol must be one of {PROTOCOLS}; got {protocol!r}")
    inputs = expanded(data)
    if not inputs:
        raise KtfastError("no data was given")
    joined = rows.concatenate(_parsed(inputs, options, saved, questions))
    paths = [each for each in inputs if isinstance(each, Path)] + [*map(Path, options.metadata)]
    if isinstance(options.item_features, Path):
        paths.append(options.item_features)
    joined.provenance = replace(joined.provenance, paths=tuple(map(Path.absolute, paths)))
    log = assemble(joined, protocol)
    for note in log.notes:
        warn(note)
    return log


def _parsed(
    inputs: list[Path | pd.DataFrame], options: ReadOptions, saved: dict[str, Any], questions: bool
) -> list[rows.Rows]:
    """Text files with one header are read as one table. Others follow the earlier ones."""
    opening, opened = Reading(options, saved), []
    for source in inputs:
        opened.append(sources.open_answers(source, opening))
        opening.saved = opening.saved | opening.settled

    def kind(table: Table) -> object:
        return (table.header, table.separator) if table.separator else table

    files, shown = [], opening.settled
    for table in [stack(list(alike)) for _, alike in groupby(opened, kind)]:
        reading = Reading(options, saved | shown, questions)
        with sources.explained(table.name, reading):
            files.append(long_tables.read(table, reading))
        shown = shown | {
            name: reading.settled[name] for name in reading.settled.keys() & _FOR_ALL_FILES
        }
    return files


def expanded(data: Source | Sequence[Source]) -> list[Path | pd.DataFrame]:
    if isinstance(data, pd.DataFrame):
        return [data]
    if isinstance(data, (list, tuple)):
        return [source for each in data for source in expanded(each)]
    if not isinstance(data, (str, os.PathLike)):
        raise KtfastError(
            f"data must be a path, a pandas DataFrame or a list; got {type(data).__name__}"
        )
    path = Path(data).expanduser()
    if path.is_file():
        return [path]
    if data in fetch.BENCHMARKS:
        return [*fetch.cached(str(data))]
    if not path.is_dir():
        raise KtfastError(f"there is no file {path}")
    # EdNet has more files than a command line can name.
    if students := sorted(path.glob("u[0-9]*.csv")):
        return [*students]
    raise KtfastError(f"{path} is a folder; name the files in it")
