"""`ktfast reproduce --list`: the chosen runs, their state and their estimated times."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ktfast.reproduce import cells, estimates
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results
from ktfast.reproduce.sources import Sources
from ktfast.training.tables import markdown

TO_MAKE = ("to do", "outdated")


def _state(run: Run, sources: Sources, results: Results) -> str:
    found, absent = results.current(run), sources.absence(run.data)
    if found and (absent or found["data_hash"] == sources.digest(run.data, run.protocol)):
        return "done" if results.get(run) else cells.STOPPED
    if absent:
        return "no data"
    return "outdated" if results.stored(run.name) else "to do"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s" if seconds else ""
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def text(chosen: Mapping[Run, str], sources: Sources, results: Results) -> str:
    """`chosen` has each run's stage."""
    rows, left = [], defaultdict[str, float](float)
    for run, stage in chosen.items():
        state, seconds = _state(run, sources, results), estimates.seconds(run, sources, results)
        rows.append(
            {"stage": stage, "run": run.name, "state": state, "estimate": _duration(seconds)}
        )
        left[stage] += seconds * (state in TO_MAKE)
    stages = [{"stage": name, "estimate to make": _duration(left[name]) or "-"} for name in left]
    counts = Counter(row["state"] for row in rows)
    states = "".join(f", {count} {state}" for state, count in counts.items())
    total = f"{len(rows)} runs{states}. Estimated total to make: "
    total += f"{_duration(sum(left.values())) or 'nothing'}."
    return "\n\n".join(filter(None, [markdown(rows), markdown(stages), total, estimates.METHOD]))
