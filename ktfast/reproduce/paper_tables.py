"""The tables of the two papers."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import stats

from ktfast.reproduce import cells, plan, published, resampling
from ktfast.reproduce.cells import difference, scores
from ktfast.reproduce.measuring import CORRELATIONS, NORM_RUNS
from ktfast.reproduce.plan import HN, Run
from ktfast.reproduce.results import Results
from ktfast.training.tables import interval, markdown


def _accuracy_row(results: Results, run: Run, reference: Run) -> dict[str, str]:
    varied = {name: value for name, value in run.settings if name not in ("items", "preset")}
    figure = published.AUC.get((run.data, run.protocol, run.model, run.uses_items()))
    row = {
        "model": f"{run.model} ({cells.assignments(varied)})" if varied else run.model,
        "inputs": "items, skills" if run.uses_items() else "skills",
        **scores(results, run),
        "published AUC": f"{figure:.4f}" if figure and not varied else "",
        f"AUC minus {reference.model}'s": difference(results, run, reference),
    }
    if found := results.folds(run):
        row["parameters"] = f"{found[0]['parameters']:,}"
        row["epochs"] = f"{np.mean([each['epochs'] for each in found]):.0f}"
    return row


def _accuracy_table(results: Results, runs: Sequence[Run], references: Sequence[Run]) -> str:
    rows = [_accuracy_row(results, *each) for each in zip(runs, references, strict=True)]
    for row, seconds in zip(rows, results.seconds(runs) or (), strict=False):
        row["CPU s"] = f"{seconds:.0f}"
    return markdown(rows)


def accuracy(results: Results, benchmarks: Sequence[str]) -> list[str]:
    parts = [f"Each model is set against {HN} with the same inputs."]
    for data in benchmarks:
        runs = plan.paper_table(data)
        references = [plan.benchmark(data, "paper", HN, run.uses_items()) for run in runs]
        parts += [f"### {data}, paper protocol", _accuracy_table(results, runs, references)]
    return parts


def leak_free(results: Results, benchmarks: Sequence[str]) -> list[str]:
    parts = [
        "The default protocol: each answer is scored once. The attention models see windows of "
        "200 answers, and the others whole histories."
    ]
    for data in benchmarks:
        runs = plan.leak_free_table(data)
        table = _accuracy_table(results, runs, [plan.plus(data)] * len(runs))
        parts += [f"### {data}, default protocol", table]
    return parts


def averages(results: Results) -> list[str]:
    rows = []
    references = [plan.benchmark(data, "paper", HN) for data in plan.PUBLIC]
    for model in plan.SKILL_MODELS:
        runs = [plan.benchmark(data, "paper", model) for data in plan.PUBLIC]
        folds = results.shared_folds(runs)
        aucs = [each["auc"] for run in runs for each in results.folds(run, folds)]
        whole = aucs and None not in aucs
        lead = results.mean_lead(runs, references)
        rows.append(
            {
                "model": model,
                "AUC": f"{np.mean(aucs):.4f}" if whole else cells.missing(results, runs),
                "folds": cells.fold_numbers(folds),
                f"AUC minus {HN}'s": interval(lead) if lead and model != HN else "",
            }
        )
    return [f"Paper protocol and skills only, on {', '.join(plan.PUBLIC)}.", markdown(rows)]


def sweeps(results: Results) -> list[str]:
    rows = []
    for name, points in plan.SWEEPS.items():
        runs = plan.sweep(name, results.overrides)
        for run, point in zip(runs, points, strict=True):
            lead = results.lead(run, runs[0], [1])
            rows.append(
                {
                    "model": run.model,
                    "setting": cells.assignments(point),
                    "validation AUC": cells.validation(results, run),
                    "test AUC": cells.figure(results, run, "auc"),
                    "minus the first of its sweep": interval(lead) if lead else "",
                }
            )
    return [
        "ASSIST2009, paper protocol, skills only, fold 1; other settings are as in its table.",
        markdown(rows),
    ]


def norms(results: Results) -> list[str]:
    rows = [
        {"model": run.model}
        | {gate: cells.figure(results, run, f"{gate}_norm", 2) for gate in ("erase", "add")}
        for run in NORM_RUNS
    ]
    return [
        "Mean Euclidean norm for each slot and step, on 64 of ASSIST2017's test students.",
        markdown(rows),
    ]


def _recovery(results: Results, address: str) -> str:
    rows = []
    for data, (items, epsilon) in plan.SIMULATIONS.items():
        runs = [plan.simulated(address, data, model) for model in plan.SIMULATED_MODELS]
        place = {"items": str(items), "epsilon": str(epsilon)}
        found = [*filter(None, map(results.get, runs))]
        if len(found) < len(runs):
            rows.append(place | {"correlation": cells.missing(results, runs)})
            continue
        for name in CORRELATIONS:
            row = {each["model"]: f"{each[name]:.3f}" for each in found}
            samples = [resampling.unpacked(each["by_student"][name]) for each in found]
            chances = stats.tukey_hsd(*samples).pvalue[0, 1:]
            for run, chance in zip(runs[1:], chances, strict=True):
                lead = results.recovery_lead(run, runs[0], name)
                row[f"{run.model}'s lead"] = interval(lead, 3) if lead else ""
                row[f"p, {run.model}"] = f"{chance:.3f}"
            rows.append(place | {"correlation": name} | row)
    return markdown(rows)


def recovery(results: Results) -> list[str]:
    parts = [
        "The mean over test students of the correlation between true and estimated ability. Leads "
        "are over deep-irt, and p is from the Tukey-Kramer test, which does not pair students."
    ]
    for address in plan.ADDRESSES:
        parts += [f"### Memory addressed by {address}", _recovery(results, address)]
    return parts


def ablation(results: Results, logs: Sequence[str]) -> list[str]:
    rows = [
        {"log": log, "model": variant}
        | scores(results, run)
        | {"AUC minus dkt's": difference(results, run, plan.ablation(log, "dkt"))}
        for log, variant in product(logs, plan.ABLATION)
        for run in [plan.ablation(log, variant)]
    ]
    return [markdown(rows) or "This needs `--logs` that have response times, attempts or hints."]
