"""Trains one run, and keeps what the page needs of it: nothing about any one real student."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special, stats

from ktfast.arrays import ranges
from ktfast.data import splits
from ktfast.data.history import Scored
from ktfast.data.log import Log
from ktfast.inference import mastery, metrics
from ktfast.inference.tracer import Tracer
from ktfast.models.memory import MemoryModel
from ktfast.models.settings import Settings
from ktfast.nn import ABILITY_SCALE
from ktfast.reproduce import plan, resampling, sources
from ktfast.reproduce.plan import Run
from ktfast.training import crossval, fitting
from ktfast.training.runs import Result
from ktfast.training.settings import PAPER_WINDOW

SIMULATED_TEST_SHARE = 0.1
CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
NORM_RUNS = [plan.benchmark("assist2017", "paper", model) for model in (plan.DI, plan.HN)]
NORM_STUDENTS, NORM_GROUPS = 64, 8


def score(
    run: Run, log: Log, settings: Settings, device: torch.device, folder: Path
) -> tuple[Tracer, Result]:
    folds = splits.StudentFolds(log, 0)
    tracer, (scores, arrays) = crossval.run_fold(
        log, folds, run.fold, settings, device, folder=folder
    )
    lengths, correct, probability = arrays["lengths"], arrays["correct"], arrays["probability"]
    late = ranges(np.zeros_like(lengths), lengths) >= PAPER_WINDOW
    scores["late_auc"] = (
        metrics.score(correct[late], probability[late])["auc"] if late.any() else None
    )
    if run in NORM_RUNS:
        scores |= gate_norms(tracer, log, folds.students[run.fold - 1][:NORM_STUDENTS])
    shifts = resampling.auc_shifts(run.data, run.fold, lengths, correct, probability)
    return tracer, Result(scores | {"auc_shifts": resampling.packed(shifts)}, {})


def recover_ability(
    run: Run, log: Log, settings: Settings, device: torch.device, folder: Path
) -> tuple[Tracer, Result]:
    """Table VII: how the ability behind each of a test student's predictions follows truth."""
    known, test = map(log.take, splits.hold_out(log, SIMULATED_TEST_SHARE, 0))
    training, validation = map(known.take, splits.hold_out(known, SIMULATED_TEST_SHARE, 1))
    sides = splits.Sides(training, Scored(validation))
    tracer = fitting.train(sides, settings, device, False, folder=folder, overwrite=True)
    predicted = test.to_frame().assign(probability=tracer.probabilities(test))
    difficulty = tracer.difficulty().set_index("item")["difficulty"]
    logits = special.logit(predicted["probability"].to_numpy(float).clip(1e-7, 1 - 1e-7))
    ability = (logits + difficulty[predicted["item"]].to_numpy()) / ABILITY_SCALE
    truth = sources.simulation(run.data).set_index("student")["true_ability"][test.students]
    rows = (each.reshape(len(test.students), -1) for each in (truth.to_numpy(), ability))
    pairs = list(zip(*rows, strict=True))
    found = {
        name: np.array([correlate(*pair)[0] for pair in pairs])
        for name, correlate in CORRELATIONS.items()
    }
    means = {name: float(each.mean()) for name, each in found.items()}
    by_student = {name: resampling.packed(each) for name, each in found.items()}
    return tracer, Result(means | {"by_student": by_student}, {})


def gate_norms(tracer: Tracer, log: Log, students: NDArray) -> dict[str, object]:
    """Table IV. The interval of the difference is Student's t over groups of students."""
    groups = np.array_split(students, min(NORM_GROUPS, len(students)))
    erase, add = np.transpose([_mean_norms(tracer, log.take(group)) for group in groups])
    low, high = stats.ttest_rel(add, erase).confidence_interval()
    return {
        "erase_norm": float(erase.mean()),
        "add_norm": float(add.mean()),
        "add_minus_erase": [float(each) for each in (np.mean(add - erase), low, high)],
    }


def _mean_norms(tracer: Tracer, log: Log) -> list[float]:
    """The mean length of the erase and add vectors, over steps and slots."""
    model = tracer.model
    assert isinstance(model, MemoryModel)
    totals = torch.zeros(2, device=model.device)
    for batch, state in mastery.trace(tracer, log):
        gates = model.gates(batch, state)
        totals += torch.stack([gate.norm(dim=-1).mean() for gate in gates]) * len(batch)
    return (totals / len(log)).tolist()
