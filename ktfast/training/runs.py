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


class ScoreFiles:
    """A JSON file of scores for each run, by its name. A result's arrays are not kept."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def scores(self, name: str) -> dict[str, Any] | None:
        """None if the file is missing or damaged."""
        try:
            found = json.loads(self._path(name, "json").read_bytes())
        except (OSError, ValueError):
            return None
        return found if isinstance(found, dict) else None

    def kept(self, name: str, facts: dict[str, Any]) -> Result | None:
        """The run's result, if it is whole and was made from the same `facts`."""
        scores = self.scores(name)
        if scores is None or not facts.items() <= scores.items():
            return None
        return Result(scores, {})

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
        # A line for each entry, to read well in a diff.
        lines = (f" {json.dumps(key)}: {json.dumps(each)}" for key, each in result.scores.items())
        write_bytes(self._path(name, "json"), ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def _path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name}.{suffix}"


class Runs(ScoreFiles):
    """In `out/runs`, with a file of arrays beside each run's scores."""

    def __init__(self, out: Path) -> None:
        super().__init__(out / "runs")

    def kept(self, name: str, facts: dict[str, Any]) -> Result | None:
        if (found := super().kept(name, facts)) is None:
            return None
        try:
            with self._path(name, "npz").open("rb") as file:
                return Result(found.scores, dict(np.load(file)))
        except (OSError, ValueError, EOFError, BadZipFile):
            return None

    def _put(self, name: str, result: Result) -> None:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = result.arrays
        np.savez(buffer, **arrays)
        # Old scores must not outlive their arrays, if the process is killed between the writes.
        self._path(name, "json").unlink(missing_ok=True)
        write_bytes(self._path(name, "npz"), buffer.getvalue())
        super()._put(name, result)
