"""Where the runs' data comes from: benchmarks, the user's logs and simulations."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import pandas as pd

from ktfast.data import fetch, splits
from ktfast.data.log import Log
from ktfast.data.read import read_log
from ktfast.data.simulate import simulate
from ktfast.errors import KtfastError
from ktfast.reproduce import plan

SIMULATED_STUDENTS = 2000


def simulation(name: str) -> pd.DataFrame:
    return simulate(SIMULATED_STUDENTS, *plan.SIMULATIONS[name]).answers


def is_rich(log: Log) -> bool:
    return bool(log.measures.keys() - {"time"})


class Sources:
    def __init__(self, benchmarks: Path | None, logs: Sequence[Path]) -> None:
        self.benchmarks, self.logs = benchmarks, dict[str, Path]()
        for path in logs:
            name = path.name.split(".")[0]
            taken = name in plan.BENCHMARKS or name in plan.SIMULATIONS
            if taken or self.logs.setdefault(name, path) != path:
                raise KtfastError(f"there is other data called {name!r}; rename {path}")
        self.read = lru_cache(maxsize=8)(self._read)
        self.digest = cache(lambda data, protocol: self.read(data, protocol).digest)

    def log_names(self) -> plan.Logs:
        rich = [name for name in self.logs if is_rich(self.read(name, "default"))]
        return plan.Logs([*self.logs], rich)

    def absence(self, data: str) -> str | None:
        """Why the data is not on this machine, or None if it is."""
        try:
            if data in plan.BENCHMARKS:
                self._folds(data)
        except KtfastError as error:
            return str(error)
        return None

    def _folds(self, data: str) -> list[Path]:
        if self.benchmarks is None:
            return fetch.cached(data)
        files = sorted((self.benchmarks / data).glob("fold[1-5].*"))
        if len(files) != splits.FOLDS:
            raise KtfastError(f"{self.benchmarks} has no {data}/fold1.csv to fold5.csv")
        return files

    def _read(self, data: str, protocol: str) -> Log:
        if data in plan.SIMULATIONS:
            return read_log(simulation(data))
        return read_log(self.logs.get(data) or self._folds(data), protocol)
