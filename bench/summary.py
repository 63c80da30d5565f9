"""Turns the timings into tables and a plot."""

import json
from pathlib import Path

from limits import MISSED, Result, verdicts

from ktfast.inference import plots
from ktfast.training.tables import markdown

OURS, PACKED = "ktfast", "ktfast packed"
# Each of these has a row of its own, against the same baselines.
TENSOR_CORES, REPLAYED = "ktfast tensor cores", "ktfast in a graph"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _mebibytes(result: Result) -> str:
    return "" if result["bytes"] is None else f"{result['bytes'] / 2**20:,.0f}"


def _compared(
    job: str, runs: dict[str, Result], names: list[str], peak: float, judged: list[str]
) -> tuple[dict[str, str], float]:
    """A row of the table, and the speed-up over the fastest baseline."""
    dense, ours = runs[OURS], runs.get(PACKED, runs[OURS])
    ratios = {name: runs[name]["seconds"] / dense["seconds"] for name in names if name in runs}
    fastest = min(ratios, key=ratios.__getitem__)
    row = {
        "job": job,
        "time": _time(ours["seconds"]),
        "answers/s": f"{ours['answers'] / ours['seconds']:,.0f}" if "answers" in ours else "",
        "MiB": _mebibytes(ours),
        "of peak": f"{ours['flops'] / ours['seconds'] / peak:.0%}" if "flops" in ours else "",
        **{f"vs {name}": f"{ratios[name]:.1f}x" if name in ratios else "" for name in names},
        "no padding": f"{dense['seconds'] / ours['seconds']:.1f}x" if PACKED in runs else "",
        "fastest baseline's MiB": _mebibytes(runs[fastest]),
        "target": ", ".join(judged),
    }
    return row, ratios[fastest]


def _by_job(results: list[Result]) -> dict[str, dict[str, Result]]:
    jobs: dict[str, dict[str, Result]] = {}
    for result in results:
        jobs.setdefault(result["job"], {})[result["who"]] = result
    for job, runs in [*jobs.items()]:
        baselines = {who: run for who, run in runs.items() if not who.startswith(OURS)}
        for who in TENSOR_CORES, REPLAYED:
            if own := runs.pop(who, None):
                jobs[f"{job},{who.removeprefix(OURS)}"] = baselines | {OURS: own}
    return jobs


def _judged(results: list[Result], machine: str) -> dict[str, list[str]]:
    return {
        job: verdicts(
            runs[OURS], {who: run for who, run in runs.items() if not who.startswith(OURS)}, machine
        )
        for job, runs in _by_job(results).items()
        if OURS in runs
    }


def missed(results: list[Result], machine: str) -> list[str]:
    judged = _judged(results, machine)
    return [f"{job}: {each}" for job in judged for each in judged[job] if each.endswith(MISSED)]


def write(results: list[Result], machine: str, peak: float, folder: Path) -> str:
    jobs, judged = _by_job(results), _judged(results, machine)
    names = [*dict.fromkeys(each["who"] for each in results if not each["who"].startswith(OURS))]
    compared = {
        job: _compared(job, runs, names, peak, judged[job])
        for job, runs in jobs.items()
        if OURS in runs and runs.keys() - {OURS, PACKED}
    }
    alone = [
        {
            "job": job,
            "time": _time(run["seconds"]),
            "MiB": _mebibytes(run),
            "limit": ", ".join(judged[job]),
        }
        for job, runs in jobs.items()
        if job not in compared and (run := runs.get(OURS))
    ]
    parts = [
        f"{machine}; measured peak {peak / 1e9:,.0f} GFLOP/s.",
        markdown([row for row, _ in compared.values()]),
        markdown(alone),
    ]
    text = "\n\n".join(part for part in parts if part) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bench.md").write_text(text, "utf-8")
    (folder / "bench.json").write_text(
        json.dumps({"machine": machine, "peak_flops": peak, "results": results}, indent=1)
    )
    if compared:
        figure, (axes,) = plots.figure(8, 1 + 0.27 * len(compared))
        bars = axes.barh(list(compared), [ratio for _, ratio in compared.values()], log=True)
        axes.bar_label(bars, fmt=" {:.1f}x")
        axes.axvline(1, color="grey")
        axes.set(xlabel="speed-up over the fastest baseline", ylim=(len(compared), -1))
        figure.savefig(folder / "bench.png", dpi=80)
    return f"{text}\nSaved in {folder}"
