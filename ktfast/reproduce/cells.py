"""What goes in the tables' cells."""

from collections.abc import Iterable, Mapping

from ktfast.reproduce.plan import FOLDS, Run
from ktfast.reproduce.results import Results
from ktfast.training import tables

NOT_RUN, STOPPED = "not run", "diverged"


def missing(results: Results, runs: Iterable[Run]) -> str:
    """Why there is no figure from these runs."""
    stopped = any(results.current(run) and not results.get(run) for run in runs)
    return STOPPED if stopped else NOT_RUN


def figure(results: Results, run: Run, name: str, digits: int = 4) -> str:
    """Of that fold alone."""
    found = results.get(run)
    return tables.mean([found], name, digits) if found else missing(results, [run])


def validation(results: Results, run: Run) -> str:
    found = results.get(run)
    return tables.mean([found["validation"]], "auc") if found else missing(results, [run])


def fold_numbers(folds: Iterable[int]) -> str:
    listed = tuple(folds)
    return f"all {len(FOLDS)}" if listed == FOLDS else ",".join(map(str, listed))


def scores(results: Results, run: Run) -> dict[str, str]:
    found = results.folds(run)
    cells = {heading: tables.mean(found, name) for name, heading in tables.HEADINGS.items()}
    if not found:
        cells["AUC"] = missing(results, run.folds())
    return cells | {"folds": fold_numbers(each["fold"] for each in found)}


def difference(results: Results, first: Run, second: Run) -> str:
    """In AUC, over the folds that both have."""
    estimate = results.lead(first, second)
    return tables.interval(estimate) if estimate else ""


def assignments(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
