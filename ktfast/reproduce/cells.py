"""What goes in the tables' cells."""

from collections.abc import Iterable, Sequence
from typing import Any

from ktfast.reproduce.plan import Run
from ktfast.reproduce.runner import Results
from ktfast.training import tables
from ktfast.training.comparison import auc_difference

NOT_RUN = "not run"


def mean(found: Sequence[dict[str, Any]], name: str, digits: int = 4) -> str:
    return tables.mean(found, name, digits) or NOT_RUN


def scores(results: Results, run: Run) -> dict[str, str]:
    found = results.folds(run)
    cells = {heading: tables.mean(found, name) for name, heading in tables.HEADINGS.items()}
    folds = ",".join(str(each["fold"]) for each in found)
    return cells | {"AUC": mean(found, "auc"), "folds": folds}


def mean_difference(results: Results, pairs: Iterable[tuple[Run, Run]]) -> str:
    """In AUC, over the pairs that have both results."""
    estimate = auc_difference(
        (results.arrays(a.name), results.arrays(b.name))
        for a, b in pairs
        if a != b and results.get(a) and results.get(b)
    )
    return tables.interval(estimate) if estimate else ""


def difference(results: Results, first: Run, second: Run) -> str:
    """Over the folds that both have."""
    return mean_difference(results, zip(first.folds(), second.folds(), strict=True))
