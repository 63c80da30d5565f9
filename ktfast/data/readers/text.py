"""Opens text files, compressed or not, and holds their lines to a limit."""

import io
import lzma
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from ktfast.data.readers.formats import key
from ktfast.errors import KtfastError

LONGEST_LINE = 8 << 20  # bytes
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BLOCK = 1 << 18


def open_bytes(path: Path) -> IO[bytes]:
    """The file's content, uncompressed as its suffix says."""
    if path.suffix.lower() == ".xz":
        return lzma.open(path)
    if path.suffix.lower() != ".zip":
        return pa.input_stream(path, compression=CODECS.get(path.suffix.lower()))
    with zipfile.ZipFile(path) as archive:
        names = [
            name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
        ]
        if len(names) != 1:
            raise KtfastError(
                f"{path} holds {len(names)} files; unpack it and name the one to read"
            )
        return archive.open(names[0])


def open_text(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    return io.TextIOWrapper(
        open_bytes(path), "utf-8-sig" if key(encoding) == "utf8" else encoding, errors
    )


class Survey(NamedTuple):
    lines: int
    has_quotes: bool


def survey(path: Path) -> Survey:
    """Passes over the file in constant memory, and refuses it at a line past the limit."""
    ends, open_line, has_quotes = 0, 0, False
    with open_bytes(path) as file:
        while block := file.read(_BLOCK):
            end = b"\n" if b"\n" in block else b"\r"
            first = block.find(end)
            if open_line + (len(block) if first < 0 else first) > LONGEST_LINE:
                raise KtfastError(
                    f"{path}, line {ends + 1}: the line is longer than the limit of "
                    f"{LONGEST_LINE >> 20} MB; shorten or remove its longest cell"
                )
            ends += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(end)))
            open_line = open_line + len(block) if first < 0 else len(block) - 1 - block.rfind(end)
            has_quotes = has_quotes or b'"' in block
    return Survey(ends + (open_line > 0), has_quotes)
