"""`read_log`: from whatever the user has to a `Log`."""

import difflib
import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from ktfast.data import fetch, rows, sequences, sources, tables
from ktfast.data.assemble import assemble
from ktfast.data.log import Log
from ktfast.data.options import PROTOCOLS, ReadOptions
from ktfast.errors import KtfastError

Source: TypeAlias = str | os.PathLike | pd.DataFrame
_UNREADABLE = (
    OSError,
    EOFError,
    ImportError,
    LookupError,
    ValueError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def read_log(data: Source | Sequence[Source], protocol: str = "default", **options: Any) -> Log:
    """Reads a file, a DataFrame, a fetched benchmark's name, or a list of them.

    `options` are the fields of `ReadOptions`, such as `student="pupil"`. With `protocol="paper"`
    the rows of a multi-skill answer stay separate, which leaks labels as published tables do.
    """
    if protocol not in PROTOCOLS:
        raise KtfastError(f"protocol must be one of {PROTOCOLS}; got {protocol!r}")
    chosen = _checked(options)
    files = [_read_rows(source, chosen) for source in _expanded(data)]
    if not files:
        raise KtfastError("no data was given")
    joined = rows.concatenate(files)
    students = tuple(each.columns["student"].categories for each in files) if len(files) > 1 else ()
    return replace(assemble(joined, protocol, chosen.first), files=students)


def as_log(data: Log | Source | Sequence[Source], protocol: str | None) -> Log:
    """Reads `data` unless it is a log already, in which case it must follow `protocol`."""
    if not isinstance(data, Log):
        return read_log(data, protocol or "default")
    if protocol not in (None, data.protocol):
        raise KtfastError(
            f"the log was read under the {data.protocol} protocol; use read_log(..., "
            f"protocol={protocol!r})"
        )
    return data


def _checked(options: dict[str, Any]) -> ReadOptions:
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
    lists: dict[str, Any] = {
        name: [options[name]]
        for name in ("metadata", "filters")
        if isinstance(options.get(name), (str, os.PathLike))
    }
    return ReadOptions(**options | lists)


def _expanded(data: Source | Sequence[Source]) -> list[Path | pd.DataFrame]:
    if isinstance(data, pd.DataFrame):
        return [data]
    if isinstance(data, (list, tuple)):
        return [source for each in data for source in _expanded(each)]
    if not isinstance(data, (str, os.PathLike)):
        raise KtfastError(
            f"data must be a path, a pandas DataFrame or a list; got {type(data).__name__}"
        )
    path = Path(data).expanduser()
    if not path.is_file() and data in fetch.BENCHMARKS:
        return [*fetch.cached(str(data))]
    if not path.is_file():
        raise KtfastError(
            f"{path} is a folder; name the files in it"
            if path.is_dir()
            else f"there is no file {path}"
        )
    return [path]


def _read_rows(source: Path | pd.DataFrame, options: ReadOptions) -> rows.Rows:
    name = source if isinstance(source, Path) else "the DataFrame"
    try:
        table = sources.open_table(source, options)
        if sources.is_pykt(table.header):
            return sequences.read_pykt(table, options)
        headerless = table.unit == "line" and sources.header_score(table.header, options) < 2
        if headerless and isinstance(source, Path) and sequences.looks_like_blocks(source, options):
            return sequences.read_blocks(source, options)
        return tables.read(table, options)
    except KtfastError:
        raise
    except UnicodeError as error:
        raise KtfastError(
            f"{name} is not {options.encoding} text; save it as UTF-8, or name its encoding, as in "
            f"--encoding cp1252 ({error})"
        ) from None
    except _UNREADABLE as error:
        raise KtfastError(f"cannot read {name}: {error}") from error
