"""Writes the results as Markdown tables. A run with no result shows as "not run"."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from ktfast import metrics
from ktfast.files import write_bytes
from ktfast.reproduce import figures, plan, published
from ktfast.reproduce.markdown import table
from ktfast.reproduce.plan import Run
from ktfast.reproduce.runner import CORRELATIONS, Results

NOT_RUN = "not run"
Row = dict[str, str]


def _mean(found: Sequence[dict[str, Any]], name: str, digits: int = 4) -> str:
    values = [each[name] for each in found if each[name] is not None]
    if not values:
        return NOT_RUN
    return f"{np.mean(values):.{digits}f}" + (
        f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    )


def _scores(results: Results, run: Run) -> Row:
    found = results.folds(run)
    if not found:
        return {"AUC": NOT_RUN}
    names = {"AUC": "auc", "accuracy": "accuracy", "loss": "loss", "R²": "r2"}
    return {label: _mean(found, name) for label, name in names.items()} | {
        "folds": ",".join(str(each["fold"]) for each in found)
    }


def _difference(results: Results, first: Run, second: Run) -> str:
    """Over the folds that both have."""
    pairs = [
        (results.arrays(a), results.arrays(b))
        for a, b in zip(first.folds(), second.folds(), strict=True)
        if a != b and results.get(a) and results.get(b)
    ]
    if not pairs:
        return ""
    gap, low, high = metrics.paired_interval(
        [(a["lengths"], a["correct"], a["probability"], b["probability"]) for a, b in pairs]
    )
    return f"{gap:+.4f} [{low:+.4f}, {high:+.4f}]"


def _settings(run: Run, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in run.settings if name in names)


def accuracy(results: Results) -> list[str]:
    parts, absent = [], []
    for data, protocol in plan.SETTINGS:
        runs, rows = plan.every_model(data, protocol), []
        if not any(map(results.folds, runs)):
            absent.append(f"{data} ({protocol})")
            continue
        for run in runs:
            items, found = dict(run.settings)["items"], results.folds(run)
            figure = published.AUC.get((data, protocol, run.model, items))
            row = {"model": run.model, "inputs": "items, skills" if items else "skills"} | _scores(
                results, run
            )
            row["published AUC"] = f"{figure:.4f}" if figure else ""
            row["AUC minus deep-irt-hn's"] = _difference(
                results, run, plan.benchmark(data, protocol, "deep-irt-hn", items)
            )
            if found:
                row["parameters"] = f"{found[0]['parameters']:,}"
                row["CPU s"] = f"{np.mean([each['cpu_seconds'] for each in found]):.0f}"
            rows.append(row)
        parts += [f"### {data}, {protocol} protocol", table(rows)]
    return parts + [f"Not run: {', '.join(absent)}."] * bool(absent)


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
                    "validation AUC": _mean([each["validation"] for each in found], "auc"),
                }
                | {
                    "test AUC": _mean(found, "auc"),
                    "minus the first of its sweep": _difference(results, run, runs[0]),
                }
            )
    return [
        "ASSIST2009, paper protocol, skills only, fold 1; other settings are the preset's.",
        table(rows),
    ]


def norms(results: Results) -> list[str]:
    found = {
        model: results.folds(plan.benchmark("assist2017", "paper", model))
        for model in ("deep-irt-di", "deep-irt-hn")
    }
    rows = [
        {"model": model, "erase": _mean(each, "erase_norm", 2), "add": _mean(each, "add_norm", 2)}
        for model, each in found.items()
    ]
    return [
        "Mean Euclidean norm for each slot and step, on ASSIST2017 test students. The two models "
        "differ in width.",
        table(rows),
    ]


def recovery(results: Results) -> list[str]:
    rows = []
    for items, epsilon in product(plan.SIMULATED_ITEMS, plan.EPSILONS):
        runs, place = (
            [plan.simulated(items, epsilon, model) for model in plan.SIMULATED_MODELS],
            {"items": str(items), "epsilon": str(epsilon)},
        )
        if not all(map(results.get, runs)):
            rows.append(place | {"correlation": NOT_RUN})
            continue
        for name in CORRELATIONS:
            samples = [results.arrays(run)[name] for run in runs]
            chances = stats.tukey_hsd(*samples).pvalue[0]
            means = {
                run.model: f"{sample.mean():.3f}" for run, sample in zip(runs, samples, strict=True)
            }
            rows.append(
                place
                | {"correlation": name}
                | means
                | {
                    f"p, {run.model}": f"{p:.3f}"
                    for run, p in zip(runs[1:], chances[1:], strict=True)
                }
            )
    return [
        "The mean over test students of the correlation between true and estimated ability. p is "
        "from the Tukey-Kramer test against deep-irt.",
        table(rows),
    ]


def ablation(results: Results, logs: Sequence[str]) -> list[str]:
    rows = [
        {"log": log, "model": variant}
        | _scores(results, run)
        | {"AUC minus dkt's": _difference(results, run, plan.ablation(log, "dkt"))}
        for log, variant in product(logs, plan.ABLATION)
        for run in [plan.ablation(log, variant)]
    ]
    return [
        table(rows)
        or "Not run: name logs that have response times, attempts or hints with `--logs`."
    ]


def write(results: Results, described: Sequence[str], logs: Sequence[str], folder: Path) -> Path:
    everything = results.everything()
    sizes = {
        each["model"]: each["config"] for each in sorted(everything, key=lambda each: each["model"])
    }
    sized = ("slots", "dim", "hidden", "key_dim", "heads", "feed_forward")
    sections = {
        "Sizes and hardware": [
            f"{len(everything)} runs, on: "
            f"{'; '.join(sorted({each['hardware'] for each in everything})) or 'nothing yet'}.",
            table(
                [
                    {"model": model}
                    | {name: str(config["options"].get(name, "")) for name in sized}
                    for model, config in sizes.items()
                ]
            ),
        ],
        "Accuracy, parameters and time (Tables III, V and VI)": accuracy(results),
        "Sweeps (Table II, Fig. 4)": sweeps(results),
        "Erase and add norms (Table IV)": norms(results),
        "Ability recovery (Table VII)": recovery(results),
        "Forgetting and rich features (Yu and Zheng)": ablation(results, described),
    }
    parts = [
        "# Results",
        "Written by `ktfast reproduce`. Scores are on test students, as mean ± sd over the folds "
        "listed. "
        "Brackets hold a paired 95% interval from 1,000 resamples of students, on the folds that "
        "both runs have. "
        "CPU s is the processor time to train one fold, early stopping included.",
        *(part for title, body in sections.items() for part in (f"## {title}", *body)),
        *(f"![{title}]({name})" for title, name in figures.write(results, folder).items()),
    ]
    write_bytes(folder / "results.md", ("\n\n".join(filter(None, parts)) + "\n").encode())
    return folder / "results.md"
