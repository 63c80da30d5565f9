"""`ktfast reproduce`: choose runs, then list them, or make them and write the page."""

import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.reproduce import listing, plan, runner
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results
from ktfast.reproduce.sources import Sources
from ktfast.training import entrants, turns


class Reproduction:
    """`folder` holds the summaries. `overrides` apply to each run whose model has that setting."""

    def __init__(
        self,
        folder: Path,
        benchmarks: Path | None,
        logs: Sequence[Path],
        stages: Sequence[str] | None,
        match: str,
        overrides: dict[str, Any],
    ) -> None:
        taken = {name for model in plan.MODELS for name in entrants.applicable(model, overrides)}
        for name in sorted(overrides.keys() - taken):
            raise KtfastError(f"none of the models takes {name}={overrides[name]}")
        self.results = partial(Results, folder, overrides)
        self.sources = Sources(benchmarks, logs)
        self.logs = self.sources.log_names()
        self.chosen = _choose(plan.stages(self.logs, overrides), stages, match)

    def listing(self) -> str:
        return listing.text(self.chosen, self.sources, self.results())

    def make(self, device: devices.Device, side_by_side: int | None) -> None:
        place, results = devices.choose(device), self.results()
        absent = set()
        for data in dict.fromkeys(run.data for run in self.chosen):
            if reason := self.sources.absence(data):
                absent.add(data)
                print(f"skipping {data}: {reason}", file=sys.stderr)
        jobs = [
            partial(runner.make, run, self.sources, results, place)
            for run in self.chosen
            if run.data not in absent
        ]
        turns.run(jobs, place, side_by_side)

    def write_page(self, out: Path) -> Path:
        from ktfast.reproduce import tables  # whose figures are slow to import

        results = self.results()
        return tables.write(results, results.log_names(self.logs), out)


def _choose(
    planned: dict[str, list[Run]], stages: Sequence[str] | None, match: str
) -> dict[Run, str]:
    """In order, each with the first stage that has it."""
    try:
        pattern = re.compile(match)
    except re.error as error:
        raise KtfastError(f"--match is not a regular expression: {error}") from None
    chosen: dict[Run, str] = {}
    for stage in (
        [each for each in planned if each != plan.EXTRA_STAGE] if stages is None else stages
    ):
        if stage not in planned:
            raise KtfastError(f"there is no stage {stage!r}; there are {', '.join(planned)}")
        for run in planned[stage]:
            if pattern.search(run.name):
                chosen.setdefault(run, stage)
    if match and not chosen:
        raise KtfastError(
            f"--match {match!r} selects no run of the chosen stages; --list shows their names"
        )
    return chosen
