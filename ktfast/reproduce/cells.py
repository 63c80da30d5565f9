"""What goes in the tables' cells."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ktfast.inference import metrics
from ktfast.reproduce.plan import Run
from ktfast.reproduce.runner import Results

NOT_RUN = "not run"


def mean(found: Sequence[dict[str, Any]], name: str, digits: int = 4) -> str:
    values = [each[name] for each in found if each[name] is not None]
    if not values:
        return NOT_RUN
    return f"{np.mean(values):.{digits}f}" + (
        f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    )


def scores(results: Results, run: Run) -> dict[str, str]:
    found = results.folds(run)
    names = {"AUC": "auc", "accuracy": "accuracy", "loss": "loss", "R²": "r2"}
    if not found:
        return dict.fromkeys([*names, "folds"], "") | {"AUC": NOT_RUN}
    return {label: mean(found, name) for label, name in names.items()} | {
        "folds": ",".join(str(each["fold"]) for each in found)
    }


def interval(estimate: tuple[float, float, float], digits: int = 4) -> str:
    gap, low, high = (f"{each:+.{digits}f}" for each in estimate)
    return f"{gap} [{low}, {high}]"


def mean_difference(results: Results, pairs: Iterable[tuple[Run, Run]]) -> str:
    """In AUC, over the pairs that have both results."""
    found = [
        (results.arrays(a), results.arrays(b))
        for a, b in pairs
        if a != b and results.get(a) and results.get(b)
    ]
    folds = [(a["lengths"], a["correct"], a["probability"], b["probability"]) for a, b in found]
    return interval(metrics.paired_interval(folds)) if folds else ""


def difference(results: Results, first: Run, second: Run) -> str:
    """Over the folds that both have."""
    return mean_difference(results, zip(first.folds(), second.folds(), strict=True))
