"""Makes the runs that have no result yet. Several processes may share one results folder."""

import io
import json
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import special, stats

from ktfast.data import fetch, splits
from ktfast.data.log import Log
from ktfast.data.read import read_log
from ktfast.data.simulate import simulate
from ktfast.errors import KtfastError
from ktfast.files import write_bytes
from ktfast.inference import devices, mastery
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import origin
from ktfast.models.independent import PRESETS
from ktfast.models.memory import MemoryModel
from ktfast.models.settings import Settings, training_defaults
from ktfast.nn import ABILITY_SCALE
from ktfast.reproduce.plan import Run
from ktfast.training import crossval, fitting
from ktfast.training.settings import model_options, resolve

SIMULATED_STUDENTS, SIMULATED_TEST_SHARE = 2000, 0.1
CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
NORM_STUDENTS = 64


def log_name(path: Path) -> str:
    return path.name.split(".")[0]


class Results:
    """A JSON file for each run, and its arrays: test predictions, or correlations by student."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "runs"

    def path(self, run: Run, suffix: str) -> Path:
        return self.folder / f"{run.name}.{suffix}"

    def get(self, run: Run) -> dict[str, Any] | None:
        path = self.path(run, "json")
        return json.loads(path.read_bytes()) if path.exists() else None

    def folds(self, run: Run) -> list[dict[str, Any]]:
        """The results of that run on each fold that has one."""
        return [*filter(None, map(self.get, run.folds()))]

    def everything(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_bytes()) for path in sorted(self.folder.glob("[!.]*.json"))]

    def arrays(self, run: Run) -> dict[str, NDArray]:
        with np.load(self.path(run, "npz")) as file:
            return dict(file)

    def put(self, run: Run, result: dict[str, Any], arrays: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write_bytes(self.path(run, "npz"), buffer.getvalue())
        write_bytes(self.path(run, "json"), json.dumps(result, indent=1).encode())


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
        if data not in PRESETS:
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
        given = dict(run.settings)
        known = {*training_defaults(), *model_options(run.model)}
        given = {name: value for name, value in self.overrides.items() if name in known} | given
        settings = resolve(run.model, run.protocol, log.item is not None, given)
        self.results.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.results.path(run, "lock")).acquire(blocking=False)
        except filelock.Timeout:
            return
        with held:
            facts = origin(log, settings)
            if facts.items() <= (self.results.get(run) or {}).items():
                return
            measure = self._recover_ability if run.data.startswith("tirt-") else self._score
            try:
                tracer, result, arrays = measure(run, log, settings)
            except fitting.TrainingStopped as error:
                print(f"{run.name}: {error}", file=sys.stderr, flush=True)
                return
            result |= {
                "parameters": sum(each.numel() for each in tracer.model.parameters()),
                "hardware": devices.machine(self.device),
                "history": tracer.record["history"],
            }
            self.results.put(run, facts | result, arrays)
            print(
                f"{run.name}: {len(result['history'])} epochs, validation AUC "
                f"{tracer.record['metrics']['auc']}",
                file=sys.stderr,
                flush=True,
            )

    def _score(
        self, run: Run, log: Log, settings: Settings
    ) -> tuple[Tracer, dict[str, Any], dict[str, Any]]:
        tracer, test, probability, result = crossval.run_fold(
            log, splits.folds(log, 0), run.fold, settings, self.device, False
        )
        if run.data == "assist2017" and isinstance(tracer.model, MemoryModel):
            result |= gate_norms(
                tracer, test.take(np.arange(min(NORM_STUDENTS, len(test.students))))
            )
        return (
            tracer,
            result,
            {"lengths": test.lengths, "correct": test.correct, "probability": probability},
        )

    def _recover_ability(
        self, run: Run, log: Log, settings: Settings
    ) -> tuple[Tracer, dict[str, Any], dict[str, Any]]:
        """Table VII: how the ability behind each of a test student's predictions follows truth."""
        known, test = map(log.take, splits.hold_out(log, SIMULATED_TEST_SHARE, 0))
        training, validation = map(known.take, splits.hold_out(known, SIMULATED_TEST_SHARE, 1))
        tracer = fitting.train(training, validation, settings, self.device, False)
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
        return tracer, {name: float(each.mean()) for name, each in arrays.items()}, arrays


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
