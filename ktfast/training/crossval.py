"""Five-fold cross-validation by student."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.data import splits
from ktfast.data.log import Log
from ktfast.data.read import as_log
from ktfast.errors import KtfastError
from ktfast.inference import devices, metrics
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import Data, origin
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.models.settings import Settings
from ktfast.training import fitting
from ktfast.training.keywords import takes_settings
from ktfast.training.runs import Result
from ktfast.training.settings import resolve

SCORES = ("auc", "accuracy", "loss", "r2", "ece")
COUNTS = ("answers", "unseen_items", "unseen_skills")
Devices: TypeAlias = devices.Device | list[devices.Device]
Done = TypeVar("Done")


def run_fold(
    log: Log,
    folds: Sequence[NDArray],
    run: int,
    settings: Settings,
    device: torch.device,
    progress: bool = False,
) -> tuple[Tracer, Result]:
    """The model of one run, and its result on the test students."""
    training, validation, test = map(log.take, splits.rotate(folds, run))
    tracer = fitting.train(training, validation, settings, device, progress)
    probability = tracer.probabilities(test)
    tested = tracer.score(test, probability)
    history = tracer.record["history"]
    scores = {
        "fold": run,
        **{name: tested[name] for name in (*SCORES, *COUNTS)},
        **{name: sum(epoch[name] for epoch in history) for name in ("seconds", "cpu_seconds")},
        "item_decay": tracer.settings.item_decay,
        "validation": tracer.record["metrics"],
    }
    arrays: dict[str, NDArray] = {
        "lengths": test.lengths,
        "correct": test.correct,
        "probability": probability,
    }
    return tracer, Result(scores, arrays)


def chosen_runs(folds: Sequence[NDArray], fold: int | Sequence[int] | None) -> list[int]:
    runs = list(range(1, splits.FOLDS + 1)) if fold is None else np.unique(fold).tolist()
    if not runs:
        raise KtfastError(f"fold must name at least one run, from 1 to {splits.FOLDS}")
    for run in runs:
        splits.rotate(folds, run)  # refuses a wrong one before any training
    return runs


def spread(jobs: Sequence[Callable[[torch.device], Done]], device: Devices) -> list[Done]:
    """What each job returns. They are dealt out to the devices, with a process for each."""
    named = device if isinstance(device, (list, tuple)) else [device]
    places = devices.every_gpu() if device is None else [*map(devices.choose, named)]
    if not places:
        raise KtfastError("device must name at least one device")
    count = min(len(places), len(jobs))
    if count <= 1:
        return _in_turn(jobs, places[0])
    from joblib import Parallel, delayed

    work = (delayed(_in_turn)(jobs[i::count], places[i]) for i in range(count))
    shares = Parallel(count, max_nbytes=None)(work)
    return [shares[i % count][i // count] for i in range(len(jobs))]


def _in_turn(jobs: Sequence[Callable[[torch.device], Done]], device: torch.device) -> list[Done]:
    return [job(device) for job in jobs]


def summary(folds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each score's mean and standard deviation over the folds, and the total of each count."""
    found: dict[str, Any] = {}
    for name in SCORES:
        found[name], found[f"{name}_sd"] = metrics.mean_and_sd([each[name] for each in folds])
    return found | {name: sum(each[name] for each in folds) for name in COUNTS}


@takes_settings
def cross_validate(
    data: Data,
    model: ModelSpec = DEFAULT_MODEL,
    *,
    fold: int | Sequence[int] | None = None,
    protocol: str | None = None,
    device: Devices = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a model on students that it has not seen, over five folds.

    Run k tests on fold k, picks its epoch on the next fold, and trains on the other three.

    Args:
        data: A log, or whatever `read_log` reads. Five files, or a log read from five, are five
            given folds; anything else is split by student.
        model: A model's name, a subclass of `Model`, or `"package.module:Class"`.
        fold: The run or runs to make, from 1 to 5; by default all.
        protocol: As for `read_log`; by default the log's own.
        device: A device, or a list to spread the runs over, with a process for each. By default
            every GPU, or else the CPU.
        progress: Whether to print each epoch to standard error.
        **settings: The model's own options. A model may have its own defaults for the settings
            above; `ktfast info` lists both.

    Returns:
        The mean test `auc`, `accuracy`, `loss`, `r2` and `ece`, with their standard deviations as
        `auc_sd` and so on; the count of `answers`; the settings as `config`; and each run's own
        scores in the list `folds`.

    Example:
        >>> scores = ktfast.cross_validate(answers, "pfa", fold=[1, 2], progress=False)
        >>> [each["fold"] for each in scores["folds"]], scores["answers"]
        ([1, 2], 576)
    """
    log = as_log(data, protocol)
    chosen = resolve(model, log.protocol, log.item is not None, settings)
    folds = splits.folds(log, chosen.seed)

    def scores(run: int, place: torch.device) -> dict[str, Any]:
        _, result = run_fold(log, folds, run, chosen, place, progress)
        return result.scores

    results = spread([partial(scores, run) for run in chosen_runs(folds, fold)], device)
    return summary(results) | origin(log, chosen) | {"folds": results}
