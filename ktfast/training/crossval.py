"""Five-fold cross-validation by student or by time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.data import splits
from ktfast.data.log import Log
from ktfast.data.periods import Cut
from ktfast.data.read import as_log
from ktfast.errors import KtfastError
from ktfast.inference import devices, metrics
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import Data, origin
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.models.settings import Settings
from ktfast.training import fitting, splitting, turns
from ktfast.training.fitting import COUNTS, SCORES
from ktfast.training.keywords import takes_settings
from ktfast.training.runs import Result
from ktfast.training.settings import resolve
from ktfast.training.splitting import Folds, Split

type Devices = devices.Device | list[devices.Device]


def run_fold(
    log: Log,
    folds: Folds,
    run: int,
    settings: Settings,
    device: torch.device,
    progress: bool = False,
    folder: Path | None = None,
) -> tuple[Tracer, Result]:
    """The model of one run, and its result on the test answers. It can resume from `folder`."""
    sides = folds.sides(run, settings.validation_share)
    assert sides.test is not None
    untested = sides._replace(test=None)
    tracer = fitting.train(
        untested, settings, device, progress, f"fold {run}", folder=folder, overwrite=True
    )
    tested, probability = fitting.tested(tracer, sides.test)
    test = sides.test.part()
    history = tracer.record["history"]
    scores = {
        "fold": run,
        **tested,
        **{name: sum(epoch[name] for epoch in history) for name in ("seconds", "cpu_seconds")},
        "item_decay": tracer.settings.item_decay,
        "validation": tracer.record["metrics"],
    }
    arrays: dict[str, NDArray] = {
        "lengths": test.lengths,
        "correct": test.correct,
        "probability": probability,
    }
    if sides.periods:  # whose folds share students
        scores["split"], arrays["students"] = sides.periods, log.students.get_indexer(test.students)
    return tracer, Result(scores, arrays)


def chosen_runs(fold: int | Sequence[int] | None) -> list[int]:
    runs = list(range(1, splits.FOLDS + 1)) if fold is None else np.unique(fold).tolist()
    if not runs:
        raise KtfastError(f"fold must name at least one run, from 1 to {splits.FOLDS}")
    for run in runs:
        splits.check_run(run)  # refuses a wrong one before any training
    return runs


def spread[Done](
    jobs: Sequence[Callable[[torch.device], Done]], device: Devices, side_by_side: int | None
) -> list[Done]:
    """What each job returns. They are dealt out to the devices, with a process for each."""
    named = device if isinstance(device, (list, tuple)) else [device]
    places = devices.every_gpu() if device is None else [*map(devices.choose, named)]
    if not places:
        raise KtfastError("device must name at least one device")
    count = min(len(places), len(jobs))
    if count <= 1:
        return _on_one(jobs, places[0], side_by_side)
    from joblib import Parallel, delayed

    work = (delayed(_on_one)(jobs[i::count], places[i], side_by_side) for i in range(count))
    shares = Parallel(count, max_nbytes=None)(work)
    return [shares[i % count][i // count] for i in range(len(jobs))]


def _on_one[Done](
    jobs: Sequence[Callable[[torch.device], Done]], device: torch.device, side_by_side: int | None
) -> list[Done]:
    return turns.run([partial(job, device) for job in jobs], device, side_by_side)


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
    split: Split = "student",
    cut: Cut = None,
    fold: int | Sequence[int] | None = None,
    protocol: str | None = None,
    device: Devices = None,
    side_by_side: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a model on answers that it has not seen, over five folds.

    By student, run k tests on fold k, picks its epoch on the next fold, and trains on the other
    three. By time, run k tests on the k-th of five periods, and is `fit` with its cut there.

    Args:
        data: A log, or whatever `read_log` reads. In a split by student, five files, or a log read
            from five, are five given folds.
        model: A model's name, a subclass of `Model`, or `"package.module:Class"`.
        split: "student" holds students out. "time" holds the latest answers out, and scores them
            after their students' earlier ones.
        cut: For a split by time, where the first period starts: a time as the log's are written, or
            a share of its answers such as "50%", the default. The periods share the rest evenly.
        fold: The run or runs to make, from 1 to 5; by default all.
        protocol: As for `read_log`; by default the log's own.
        device: A device, or a list to spread the runs over, with a process for each. By default
            every GPU, or else the CPU.
        side_by_side: How many runs share a device at once, which changes no result. By default 5
            on a GPU, or as many as its memory holds, and 1 on a CPU.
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
    folds = splitting.folds(log, split, cut, chosen.seed)

    def scores(run: int, place: torch.device) -> dict[str, Any]:
        _, result = run_fold(log, folds, run, chosen, place, progress)
        return result.scores

    results = spread([partial(scores, run) for run in chosen_runs(fold)], device, side_by_side)
    return summary(results) | origin(log, chosen) | {"split": split, "folds": results}
