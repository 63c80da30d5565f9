"""`compare`: makes the runs of several models on the same folds."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ktfast.data.log import Log
from ktfast.data.periods import Cut
from ktfast.data.read import as_log
from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import Data, origin
from ktfast.models import ModelSpec
from ktfast.models.settings import Settings
from ktfast.training import comparison, crossval, entrants, splitting
from ktfast.training.code_hash import code_hash, hashes_held
from ktfast.training.comparison import Comparison
from ktfast.training.entrants import Entrants
from ktfast.training.keywords import takes_settings
from ktfast.training.runs import Result, Runs
from ktfast.training.splitting import Folds, Split
from ktfast.version import VERSION


@takes_settings
def compare(
    data: Data,
    models: Entrants,
    *,
    reference: ModelSpec | None = None,
    out: str | os.PathLike | None = None,
    split: Split = "student",
    cut: Cut = None,
    fold: int | Sequence[int] | None = None,
    protocol: str | None = None,
    device: crossval.Devices = None,
    side_by_side: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Cross-validates several models on the same folds, and sets each against a reference.

    A setting given here applies to every model that has it, unless the model brings its own.
    A model's own `seed` changes its weights and batches, and never the folds.

    Args:
        data: As for `cross_validate`.
        models: A list, or a dict by label. Each is a name, a subclass of `Model` or
            `"package.module:Class"`, or a pair of one and a dict of its own settings.
        reference: The label of the model that the others are set against; by default the first.
        out: A folder for each run's result, and then the tables, figure and predictions. A run that
            is there is made again only if its data, settings, model's code or ktfast's version
            changed. Several processes may share it.
        split: As for `cross_validate`.
        cut: As for `cross_validate`.
        fold: The run or runs to make, from 1 to 5; by default all.
        protocol: As for `read_log`; by default the log's own.
        device: As for `cross_validate`.
        side_by_side: As for `cross_validate`.
        progress: Whether to print a line for each run to standard error.
        **settings: Models' own options. A model may have its own defaults for the settings above;
            `ktfast info` lists both.

    Returns:
        A `Comparison`, with the `table` and the out-of-fold `predictions`.

    Example:
        >>> models = ["pfa", ("bkt", {"epochs": 2})]
        >>> result = ktfast.compare(answers, models, fold=1, progress=False)
        >>> result.table["model"].tolist()
        ['pfa', 'bkt (epochs=2)']
    """
    log = as_log(data, protocol)
    chosen = entrants.settled(models, settings, log)
    against = entrants.reference_label(reference, chosen)
    folds = splitting.folds(log, split, cut, settings.get("seed", Settings.seed))
    numbers = crossval.chosen_runs(fold)
    if out is not None:
        comparison.check_folder(Path(out), log)

    shared = {"ktfast": VERSION, "folds_hash": _hash(folds.identity())}
    jobs = []
    for label, each in chosen.items():
        facts = origin(log, each) | shared | {"code_hash": code_hash(each.kind)}
        jobs += [_Job(label, log, folds, number, each, facts, progress) for number in numbers]
    runs = None if out is None else Runs(Path(out))
    with hashes_held({each.kind for each in chosen.values()}):
        made = (
            _resumed(jobs, device, side_by_side, runs, progress)
            if runs
            else _made(jobs, device, side_by_side)
        )

    results = {label: [made[job.name] for job in jobs if job.label == label] for label in chosen}
    found = Comparison(log, folds, results, against)
    if out is not None:
        found.save(out)
    return found


def recorded(title: str, tracer: Tracer, result: Result, progress: bool) -> Result:
    """With what a kept run says about its training, which is also its line of progress."""
    history = tracer.record["history"]
    if progress:
        auc = tracer.record["metrics"]["auc"]
        shown = "undefined" if auc is None else f"{auc:.4f}"
        _tell(f"{title}: {len(history)} epochs, validation AUC {shown}")
    trained = {
        "parameters": sum(each.numel() for each in tracer.model.parameters()),
        "hardware": devices.machine(tracer.model.device),
        "history": history,
    }
    return Result(result.scores | trained, result.arrays)


@dataclass(frozen=True, eq=False)
class _Job:
    label: str
    log: Log
    folds: Folds
    fold: int
    settings: Settings
    facts: dict[str, Any]  # all that its result depends on, besides the fold
    progress: bool

    @property
    def name(self) -> str:
        """From the facts, so a new label costs no run and an undone change finds its result."""
        model = re.sub(r"[^A-Za-z0-9-]+", "-", self.settings.model).strip("-")[-60:]
        return f"{model}_{_hash(self.facts)[:16]}_fold{self.fold}"

    def measure(self, device: torch.device) -> Result:
        title = f"{self.label}, fold {self.fold}"
        try:
            run = crossval.run_fold(self.log, self.folds, self.fold, self.settings, device)
        except KtfastError as error:
            raise KtfastError(f"{title}: {error}") from error
        scores, arrays = recorded(title, *run, self.progress)
        return Result(self.facts | scores, arrays)

    def keep(self, runs: Runs, wait: bool, device: torch.device) -> Result | None:
        return runs.make(self.name, self.facts, partial(self.measure, device), wait)


def _queue(jobs: list[_Job], made: dict[str, Result]) -> list[_Job]:
    """Those still to make, once each. Every model has an early turn, so a fault shows soon."""
    missing = {job.name: job for job in jobs if job.name not in made}
    return sorted(missing.values(), key=lambda job: job.fold != jobs[0].fold)


def _made(
    jobs: list[_Job], device: crossval.Devices, side_by_side: int | None
) -> dict[str, Result]:
    queue = _queue(jobs, {})
    results = crossval.spread([job.measure for job in queue], device, side_by_side)
    return {job.name: result for job, result in zip(queue, results, strict=True)}


def _resumed(
    jobs: list[_Job], device: crossval.Devices, side_by_side: int | None, runs: Runs, progress: bool
) -> dict[str, Result]:
    made = {job.name: kept for job in jobs if (kept := runs.kept(job.name, job.facts))}
    if made and progress:
        _tell(f"{sum(job.name in made for job in jobs)} of {len(jobs)} runs are in {runs.folder}")
    # What another process is making is left until last, when no run of ours can hold it up.
    for wait, most in (False, side_by_side), (True, 1):
        queue = _queue(jobs, made)
        results = crossval.spread([partial(job.keep, runs, wait) for job in queue], device, most)
        made |= {job.name: result for job, result in zip(queue, results, strict=True) if result}
    return made


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
