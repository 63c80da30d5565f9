"""Keeps the result of each run in a folder, which several processes may share."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import filelock
import numpy as np
from numpy.typing import NDArray

from ktfast.errors import KtfastError
from ktfast.files import write_bytes


class Result(NamedTuple):
    """What a run measured. A fold's arrays are its test `lengths`, `correct` and `probability`,
    and in a split by time the places of its `students` in the log."""

    scores: dict[str, Any]
    arrays: dict[str, NDArray]


class Runs:
    """A JSON file of scores and a file of arrays for each run, by its name."""

    def __init__(self, out: Path) -> None:
        self.folder = out / "runs"

    def scores(self, name: str) -> dict[str, Any] | None:
        path = self._path(name, "json")
        return json.loads(path.read_bytes()) if path.exists() else None

    def arrays(self, name: str) -> dict[str, NDArray]:
        with self._path(name, "npz").open("rb") as file:
            return dict(np.load(file))

    def everything(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_bytes()) for path in sorted(self.folder.glob("[!.]*.json"))]

    def kept(self, name: str, facts: dict[str, Any]) -> Result | None:
        """The run's result, if it is whole and was made from the same `facts`."""
        try:
            scores = self.scores(name)
            if scores is not None and facts.items() <= scores.items():
                return Result(scores, self.arrays(name))
        except (OSError, ValueError, EOFError, BadZipFile):
            pass
        return None

    def make(
        self, name: str, facts: dict[str, Any], measure: Callable[[], Result], wait: bool = False
    ) -> Result | None:
        """The kept result, or else a new one. None if another process is at it, unless `wait`."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self._path(name, "lock")).acquire(blocking=wait)
        except filelock.Timeout:
            return None
        except OSError as error:
            raise KtfastError(f"cannot write {self.folder}: {error.strerror or error}") from error
        with held:
            if kept := self.kept(name, facts):
                return kept
            scores, arrays = measure()
            result = Result(facts | scores, arrays)
            self._put(name, result)
            return result

    def _put(self, name: str, result: Result) -> None:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = result.arrays
        np.savez(buffer, **arrays)
        # Old scores must not outlive their arrays, if the process is killed between the writes.
        self._path(name, "json").unlink(missing_ok=True)
        write_bytes(self._path(name, "npz"), buffer.getvalue())
        write_bytes(self._path(name, "json"), json.dumps(result.scores, indent=1).encode())

    def _path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name}.{suffix}"
