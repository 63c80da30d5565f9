"""Writes a table of results, in the format that the file's suffix names."""

from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ktfast.errors import KtfastError
from ktfast.files import check_output, replacing

EXCEL_ROWS = 1_048_575
_FORMULA = r"^([=+\-@\t\r])"
_NUMBER = r"[+-]?\d+(\.\d+)?"


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Parquet and Excel keep ids exactly. In CSV, one that looks like a formula gains a `'`."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    check_output(path)
    with replacing(path) as draft:
        if ".parquet" in suffixes:
            frame.to_parquet(draft, index=False)
        elif ".xlsx" in suffixes:
            _write_workbook(frame, draft)
        else:
            # pandas would need a further package for Zstandard.
            zstd = suffixes[-1:] == [".zst"]
            with pa.output_stream(draft, "zstd") if zstd else nullcontext(draft) as target:
                separator = "\t" if ".tsv" in suffixes else ","
                defused(frame).to_csv(
                    target, sep=separator, index=False, lineterminator="\r\n", mode="wb"
                )


def defused(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reset_index(drop=True)
    return frame.assign(**{name: _defused(frame[name]) for name in frame})


def _defused(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column):
        return column
    codes, names = pd.factorize(column)
    names = pd.Index(names, dtype=object).astype(str)
    names = names.where(
        names.str.fullmatch(_NUMBER), names.str.replace(_FORMULA, r"'\1", regex=True)
    )
    return pd.Series(names.array.take(codes, allow_fill=True), column.index)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > EXCEL_ROWS:
        raise KtfastError(
            f"Excel holds {EXCEL_ROWS:,} rows, not {len(frame):,}; write .csv or .parquet"
        )
    try:
        with pd.ExcelWriter(path, engine="openpyxl") as writer:
            frame.to_excel(writer, index=False)
            for row in writer.book.active.iter_rows():
                for cell in row:
                    if cell.data_type in "fe":  # openpyxl took the text for a formula or an error
                        cell.data_type = "s"
    except IllegalCharacterError:
        raise KtfastError(
            "an id has a control character, which Excel cannot hold; write .csv or .parquet"
        ) from None
