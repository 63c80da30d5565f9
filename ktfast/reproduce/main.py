"""`ktfast reproduce`: make the missing runs, then write the tables and figures."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.reproduce import plan
from ktfast.reproduce.runner import Results, Runner, log_name
from ktfast.training import turns


def reproduce(
    out: Path,
    benchmarks: Path | None,
    logs: Sequence[Path],
    stages: Sequence[str] | None,
    match: str,
    device: devices.Device,
    overrides: dict[str, Any],
    side_by_side: int | None = None,
) -> Path:
    """Returns the page of tables. `overrides` apply to each run whose model has that setting."""
    results, names = Results(out), [log_name(path) for path in logs]
    runner = Runner(results, benchmarks, logs, devices.choose(device), overrides)
    planned = plan.stages(runner.described_logs(), names)
    for stage in stages or ():
        if stage not in planned:
            raise KtfastError(f"there is no stage {stage!r}; there are {', '.join(planned)}")
    try:
        pattern = re.compile(match)
    except re.error as error:
        raise KtfastError(f"--match is not a regular expression: {error}") from None
    for stage in planned if stages is None else stages:
        jobs = [partial(runner.make, run) for run in planned[stage] if pattern.search(run.name)]
        turns.run(jobs, runner.device, side_by_side)
    from ktfast.reproduce import tables

    return tables.write(results, runner.described_logs(), names, out)
