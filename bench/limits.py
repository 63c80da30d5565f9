"""Judges a job's results against its targets and limits."""

import re
from typing import Any

Result = dict[str, Any]
MISSED = "MISSED"
RATIOS = {"targets": ("seconds", ""), "memory_targets": ("bytes", " in memory")}
UNITS = {
    "µs": ("seconds", 1e-6),
    "ms": ("seconds", 1e-3),
    "s": ("seconds", 1),
    "MB": ("bytes", 1e6),
    "GB": ("bytes", 1e9),
}


def _verdict(goal: str, met: bool | None) -> str:
    return f"{goal} {'not measured' if met is None else 'met' if met else MISSED}"


def verdicts(ours: Result, baselines: dict[str, Result], machine: str) -> list[str]:
    """One for each goal that `ours` states.

    `targets` are speed-ups over named baselines or the "fastest", and `memory_targets` are the same
    for memory. A `limit` reads as "30 s, 3 GB", or as "30 s on an H100" if it is for one machine.
    """
    if baselines:
        baselines = baselines | {"fastest": min(baselines.values(), key=lambda run: run["seconds"])}
    found = []
    for key, (field, words) in RATIOS.items():
        for name, least in ours.get(key, {}).items():
            theirs = baselines.get(name, {}).get(field)
            met = None if None in (theirs, ours[field]) else theirs >= least * ours[field]
            against = "" if name == "fastest" else f" {name}"
            found.append(_verdict(f"{least:g}x{against}{words}", met))
    for limit in filter(None, ours.get("limit", "").split(", ")):
        amount, unit, where = re.fullmatch(r"([\d.]+) (\S+)(?: on an? (.+))?", limit).groups("")
        field, scale = UNITS[unit]
        applies = where in machine and ours[field] is not None
        found.append(_verdict(limit, ours[field] <= float(amount) * scale if applies else None))
    return found
