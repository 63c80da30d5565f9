"""Makes the runs that have no result yet. Several processes may share one results folder."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special, stats

from ktfast.data import fetch, splits
from ktfast.data.history import Scored
from ktfast.data.log import Log
from ktfast.data.read import read_log
from ktfast.data.simulate import simulate
from ktfast.errors import KtfastError
from ktfast.inference import mastery
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import origin
from ktfast.models.memory import MemoryModel
from ktfast.models.settings import Settings
from ktfast.nn import ABILITY_SCALE
from ktfast.reproduce.plan import BENCHMARKS, Run
from ktfast.training import comparing, crossval, entrants, fitting
from ktfast.training.runs import Result, Runs
from ktfast.training.settings import resolve

SIMULATED_STUDENTS, SIMULATED_TEST_SHARE = 2000, 0.1
CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
NORM_STUDENTS = 64


def log_name(path: Path) -> str:
    return path.name.split(".")[0]


class Results(Runs):
    """The kept runs of the plan. Their arrays are test predictions, or correlations by student."""

    def get(self, run: Run) -> dict[str, Any] | None:
        return self.scores(run.name)

    def folds(self, run: Run) -> list[dict[str, Any]]:
        """The results of that run on each fold that has one."""
        return [*filter(None, map(self.get, run.folds()))]


class Runner:
    def __init__(
        self,
        results: Results,
        benchmarks: Path | None,
        logs: Sequence[Path],
        device: torch.device,
        overrides: dict[str, Any],
    ) -> None:
        self.results, self.benchmarks, self.device, self.overrides = (
            results,
            benchmarks,
            device,
            overrides,
        )
        self.logs = {log_name(path): path for path in logs}
        self.read = lru_cache(maxsize=8)(self._read)

    def described_logs(self) -> list[str]:
        """Those that say more about an answer than its outcome and time."""
        logs = {name: self.read(name, "default") for name in self.logs}
        return [name for name, log in logs.items() if log and log.measures.keys() - {"time"}]

    def _read(self, data: str, protocol: str) -> Log | None:
        """None when the data is not on this machine."""
        if data in self.logs:
            return read_log(self.logs[data], protocol)
        if data not in BENCHMARKS:
            return read_log(_simulation(data))
        try:
            files = (
                sorted((self.benchmarks / data).glob("fold[1-5].*"))
                if self.benchmarks
                else fetch.cached(data)
            )
            if len(files) != splits.FOLDS:
                raise KtfastError(f"{self.benchmarks} has no {data}/fold1.csv to fold5.csv")
        except KtfastError as error:
            print(f"skipping {data}: {error}", file=sys.stderr)
            return None
        return read_log(files, protocol)

    def make(self, run: Run) -> None:
        """Unless it is done with the same data and settings, or another process is at it."""
        log = self.read(run.data, run.protocol)
        if log is None:
            return
        given = entrants.applicable(run.model, self.overrides) | dict(run.settings)
        settings = resolve(run.model, run.protocol, log.item is not None, given)
        experiment = self._recover_ability if run.data.startswith("tirt-") else self._score

        def measure() -> Result:
            return comparing.recorded(run.name, *experiment(run, log, settings), progress=True)

        try:
            self.results.make(run.name, origin(log, settings), measure)
        except fitting.TrainingStopped as error:
            print(f"{run.name}: {error}", file=sys.stderr, flush=True)

    def _score(self, run: Run, log: Log, settings: Settings) -> tuple[Tracer, Result]:
        folds = splits.StudentFolds(log, 0)
        tracer, result = crossval.run_fold(log, folds, run.fold, settings, self.device)
        if run.data == "assist2017" and isinstance(tracer.model, MemoryModel):
            tested = folds.students[run.fold - 1][:NORM_STUDENTS]
            result.scores.update(gate_norms(tracer, log.take(tested)))
        return tracer, result

    def _recover_ability(self, run: Run, log: Log, settings: Settings) -> tuple[Tracer, Result]:
        """Table VII: how the ability behind each of a test student's predictions follows truth."""
        known, test = map(log.take, splits.hold_out(log, SIMULATED_TEST_SHARE, 0))
        training, validation = map(known.take, splits.hold_out(known, SIMULATED_TEST_SHARE, 1))
        tracer = fitting.train(
            splits.Sides(training, Scored(validation)), settings, self.device, False
        )
        predicted = test.to_frame().assign(probability=tracer.probabilities(test))
        difficulty = tracer.difficulty().set_index("item")["difficulty"]
        logits = special.logit(predicted["probability"].to_numpy(float).clip(1e-7, 1 - 1e-7))
        ability = (logits + difficulty[predicted["item"]].to_numpy()) / ABILITY_SCALE
        truth = _simulation(run.data).set_index("student")["true_ability"][test.students].to_numpy()
        pairs = list(
            zip(*(each.reshape(len(test.students), -1) for each in (truth, ability)), strict=True)
        )
        arrays = {
            name: np.array([correlate(*pair)[0] for pair in pairs])
            for name, correlate in CORRELATIONS.items()
        }
        return tracer, Result({name: float(each.mean()) for name, each in arrays.items()}, arrays)


def _simulation(name: str) -> pd.DataFrame:
    _, items, epsilon = name.split("-")
    return simulate(SIMULATED_STUDENTS, int(items), float(epsilon)).answers


def gate_norms(tracer: Tracer, log: Log) -> dict[str, float]:
    """Table IV: the mean length of the erase and add vectors, over steps and slots."""
    model = tracer.model
    assert isinstance(model, MemoryModel)
    totals = torch.zeros(2, device=model.device)
    for batch, state in mastery.trace(tracer, log):
        gates = model.gates(batch, state)
        totals += torch.stack([gate.norm(dim=-1).mean() for gate in gates]) * len(batch)
    erase, add = (totals / len(log)).tolist()
    return {"erase_norm": erase, "add_norm": add}
