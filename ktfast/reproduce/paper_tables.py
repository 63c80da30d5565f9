"""The tables of the two papers."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
from scipy import stats

from ktfast.inference import metrics
from ktfast.reproduce import plan, published
from ktfast.reproduce.cells import NOT_RUN, difference, mean, mean_difference, scores
from ktfast.reproduce.plan import Run
from ktfast.reproduce.runner import CORRELATIONS, Results
from ktfast.training.tables import interval, markdown


def _settings(run: Run, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in run.settings if name in names)


def accuracy(results: Results) -> list[str]:
    parts, absent = [], []
    for data, protocol in plan.SETTINGS:
        runs, rows = [*plan.every_model(data, protocol), *plan.variants(data, protocol)], []
        if not any(map(results.folds, runs)):
            absent.append(f"{data} ({protocol})")
            continue
        for run in runs:
            items, found = dict(run.settings)["items"], results.folds(run)
            figure = published.AUC.get((data, protocol, run.model, items))
            varied = _settings(run, dict(run.settings).keys() - {"items", "preset"})
            row = {
                "model": f"{run.model} ({varied})" if varied else run.model,
                "inputs": "items, skills" if items else "skills",
            } | scores(results, run)
            row["published AUC"] = f"{figure:.4f}" if figure and not varied else ""
            row["AUC minus deep-irt-hn's"] = difference(
                results, run, plan.benchmark(data, protocol, "deep-irt-hn", items)
            )
            if found:
                row["parameters"] = f"{found[0]['parameters']:,}"
                row["CPU s"] = f"{np.mean([each['cpu_seconds'] for each in found]):.0f}"
            rows.append(row)
        parts += [f"### {data}, {protocol} protocol", markdown(rows)]
    return parts + [f"Not run: {', '.join(absent)}."] * bool(absent)


def averages(results: Results) -> list[str]:
    """The paper's claims are about the mean over its data sets."""
    names, rows = [data for data, protocol in plan.MAIN if protocol == "paper"], []
    for model in plan.SKILL_MODELS:
        pairs = [
            (plan.benchmark(data, "paper", model), plan.benchmark(data, "paper", "deep-irt-hn"))
            for data in names
        ]
        row = {"model": model, "AUC": NOT_RUN}
        if all(results.get(run) for pair in pairs for run in pair):
            row["AUC"] = f"{np.mean([results.folds(run)[0]['auc'] for run, _ in pairs]):.4f}"
            row["AUC minus deep-irt-hn's"] = mean_difference(results, pairs)
        rows.append(row)
    return [f"Paper protocol, skills only, fold 1 of each of {', '.join(names)}.", markdown(rows)]


def sweeps(results: Results) -> list[str]:
    rows = []
    for name in plan.SWEEPS:
        runs = plan.sweep(name)
        for run, varied in zip(runs, plan.SWEEPS[name], strict=True):
            found = results.folds(run)
            rows.append(
                {
                    "model": run.model,
                    "setting": _settings(run, varied),
                    "validation AUC": mean([each["validation"] for each in found], "auc"),
                }
                | {
                    "test AUC": mean(found, "auc"),
                    "minus the first of its sweep": difference(results, run, runs[0]),
                }
            )
    return [
        "ASSIST2009, paper protocol, skills only, fold 1; other settings are the preset's.",
        markdown(rows),
    ]


def norms(results: Results) -> list[str]:
    found = {
        model: results.folds(plan.benchmark("assist2017", "paper", model))
        for model in ("deep-irt-di", "deep-irt-hn")
    }
    rows = [
        {"model": model, "erase": mean(each, "erase_norm", 2), "add": mean(each, "add_norm", 2)}
        for model, each in found.items()
    ]
    return [
        "Mean Euclidean norm for each slot and step, on ASSIST2017 test students. The two models "
        "differ in width.",
        markdown(rows),
    ]


def _recovery(results: Results, address: str) -> str:
    rows = []
    for items, epsilon in product(plan.SIMULATED_ITEMS, plan.EPSILONS):
        runs = [plan.simulated(address, items, epsilon, model) for model in plan.SIMULATED_MODELS]
        place = {"items": str(items), "epsilon": str(epsilon)}
        if not all(map(results.get, runs)):
            rows.append(place | {"correlation": NOT_RUN})
            continue
        for name in CORRELATIONS:
            samples = {run.model: results.arrays(run.name)[name] for run in runs}
            row = {model: f"{sample.mean():.3f}" for model, sample in samples.items()}
            (_, earlier), *proposed = samples.items()
            chances = stats.tukey_hsd(*samples.values()).pvalue[0, 1:]
            for (model, sample), chance in zip(proposed, chances, strict=True):
                row[f"{model}'s lead"] = interval(metrics.mean_interval(sample - earlier), 3)
                row[f"p, {model}"] = f"{chance:.3f}"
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
    return [
        markdown(rows)
        or "Not run: name logs that have response times, attempts or hints with `--logs`."
    ]
