"""The runs' summaries, of which only those that match the plan are shown."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ktfast.inference import metrics
from ktfast.reproduce import plan, resampling
from ktfast.reproduce.plan import Run
from ktfast.reproduce.resampling import Estimate, Summary
from ktfast.training.runs import ScoreFiles

FORMAT = 1  # raise it when summaries gain a field or the resamples change


class Results:
    """It reads each summary once, so make a new one after making runs."""

    def __init__(self, folder: Path, overrides: Mapping[str, Any]) -> None:
        self.files, self.overrides = ScoreFiles(folder), overrides
        self.stored = cache(self.files.scores)
        self._config = cache(lambda run: run.resolved(overrides).to_json())

    def facts(self, run: Run) -> dict[str, Any]:
        """All that a summary depends on, besides its data's content."""
        return {
            "format": FORMAT,
            "data": run.data,
            "protocol": run.protocol,
            "model": run.model,
            "fold": run.fold,
            "config": self._config(replace(run, fold=1)),
        }

    def current(self, run: Run) -> Summary | None:
        """The run's summary if it has today's settings, even if its training stopped."""
        found = self.stored(run.name)
        return found if found and self.facts(run).items() <= found.items() else None

    def get(self, run: Run) -> Summary | None:
        """The current summary, if it has scores."""
        found = self.current(run)
        return found if found and "stopped" not in found else None

    def folds(self, run: Run) -> list[Summary]:
        """The results of that run on each fold that has one."""
        return [*filter(None, map(self.get, run.folds()))]

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.files.folder.glob("[!.]*.json"))

    @cached_property
    def usual_hardware(self) -> str | None:
        found = filter(None, map(self.stored, self.names()))
        counts = Counter(each["hardware"] for each in found if "hardware" in each)
        return max(counts, key=counts.__getitem__, default=None)

    def seconds(self, summaries: Iterable[Summary]) -> float | None:
        """The mean processor time of those on the usual hardware, as no others compare."""
        own = [each["cpu_seconds"] for each in summaries if each["hardware"] == self.usual_hardware]
        return sum(own) / len(own) if own else None

    def log_names(self, given: plan.Logs) -> plan.Logs:
        """With the logs that have summaries, which need not be on this machine."""
        rich = {
            found["data"]: found["rich"]
            for found in filter(None, map(self.stored, self.names()))
            if found.get("format") == FORMAT
            and found["data"] not in (*plan.BENCHMARKS, *plan.SIMULATIONS)
        }
        rich |= {name: name in given.rich for name in given.every}
        return plan.Logs(sorted(rich), sorted(name for name in rich if rich[name]))

    def paired(self, first: Run, second: Run) -> tuple[Summary, Summary] | None:
        """Both summaries, if they are of the same data."""
        a, b = self.get(first), self.get(second)
        return (a, b) if a and b and a["data_hash"] == b["data_hash"] else None

    def lead(self, first: Run, second: Run) -> Estimate | None:
        """In AUC, over the folds that both have."""
        pairs = map(self.paired, first.folds(), second.folds())
        scored = [pair for pair in pairs if pair and pair[0]["auc"] is not None]
        return resampling.auc_difference(scored) if scored and first != second else None

    def mean_lead(self, runs: Iterable[tuple[Run, Run]]) -> Estimate | None:
        """In AUC, over pairs of runs on different data. None unless all have been made."""
        pairs = [self.paired(*each) for each in runs]
        scored = [pair for pair in pairs if pair and pair[0]["auc"] is not None]
        return resampling.auc_difference(scored) if len(scored) == len(pairs) else None

    def recovery_lead(self, first: Run, second: Run, correlation: str) -> Estimate | None:
        """In the mean over simulated students of that correlation with their true ability."""
        if not (pair := self.paired(first, second)):
            return None
        a, b = (resampling.unpacked(each["by_student"][correlation]) for each in pair)
        return metrics.mean_interval(a - b)
