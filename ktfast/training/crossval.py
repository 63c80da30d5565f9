"""Five-fold cross-validation by student."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.data import splits
from ktfast.data.log import Log
from ktfast.data.read import as_log
from ktfast.inference import devices
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import Data, origin
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.models.settings import Settings
from ktfast.training import fitting
from ktfast.training.settings import resolve

SCORES = ("auc", "accuracy", "loss", "r2", "ece")


def run_fold(
    log: Log,
    folds: Sequence[NDArray],
    run: int,
    settings: Settings,
    device: torch.device,
    progress: bool,
) -> tuple[Tracer, Log, NDArray, dict[str, Any]]:
    """The model, the test students, their probabilities and the scores of one run."""
    training, validation, test = map(log.take, splits.rotate(folds, run))
    tracer = fitting.train(training, validation, settings, device, progress)
    probability = tracer.probabilities(test)
    scores = tracer.score(test, probability)
    own = {name: scores[name] for name in (*SCORES, "answers", "unseen_items", "unseen_skills")}
    history = tracer.record["history"]
    spent = {name: sum(epoch[name] for epoch in history) for name in ("seconds", "cpu_seconds")}
    return (
        tracer,
        test,
        probability,
        {"fold": run}
        | own
        | spent
        | {"item_decay": tracer.settings.item_decay, "validation": tracer.record["metrics"]},
    )


def _run_folds(
    log: Log, folds: Sequence[NDArray], runs: Sequence[int], *others: Any
) -> list[dict[str, Any]]:
    return [run_fold(log, folds, run, *others)[3] for run in runs]


def cross_validate(
    data: Data,
    model: ModelSpec = DEFAULT_MODEL,
    *,
    fold: int | Sequence[int] | None = None,
    protocol: str | None = None,
    device: devices.Device | list[devices.Device] = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Mean test scores, with each fold's under "folds".

    Five files, or a log read from five, are five given folds; anything else is split by student.
    Run k tests on fold k, picks its epoch on the next fold, and trains on the other three. The
    runs are spread over the devices, by default every GPU, with a process for each.
    """
    log = as_log(data, protocol)
    chosen = resolve(model, log.protocol, log.item is not None, settings)
    folds = splits.folds(log, chosen.seed)
    runs = list(range(1, splits.FOLDS + 1)) if fold is None else np.unique(fold).tolist()
    for run in runs:
        splits.rotate(folds, run)  # refuses a wrong one before any training
    named = device if isinstance(device, (list, tuple)) else [device]
    places = (devices.every_gpu() if device is None else [*map(devices.choose, named)])[: len(runs)]
    jobs = [
        (log, folds, runs[i :: len(places)], chosen, place, progress)
        for i, place in enumerate(places)
    ]
    if len(jobs) == 1:
        results = _run_folds(*jobs[0])
    else:
        from joblib import Parallel, delayed

        shares = Parallel(len(jobs), max_nbytes=None)(delayed(_run_folds)(*job) for job in jobs)
        results = sorted(
            (each for share in shares for each in share), key=lambda each: each["fold"]
        )
    summary: dict[str, Any] = {}
    for name in SCORES:
        defined = [each[name] for each in results if each[name] is not None]
        summary[name] = float(np.mean(defined)) if defined else None
        summary[f"{name}_sd"] = float(np.std(defined, ddof=1)) if len(defined) > 1 else None
    counts = {
        name: sum(each[name] for each in results)
        for name in ("answers", "unseen_items", "unseen_skills")
    }
    return summary | counts | origin(log, chosen) | {"folds": results}
