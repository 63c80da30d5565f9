"""The runs' summaries, of which only those that match the plan are shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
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

    def folds(self, run: Run, folds: Sequence[int] = plan.FOLDS) -> list[Summary]:
        """The results of that run on each of the folds that has one."""
        return [*filter(None, map(self.get, run.folds(folds)))]

    def seconds(self, runs: Sequence[Run]) -> list[float] | None:
        """Each one's processor time, if all were timed on one kind of hardware."""
        found = [each for each in map(self.get, runs) if each and each["cpu_seconds"] is not None]
        comparable = len(found) == len(runs) and len({each["hardware"] for each in found}) == 1
        return [each["cpu_seconds"] for each in found] if comparable else None

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.files.folder.glob("[!.]*.json"))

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

    def shared_folds(self, runs: Iterable[Run]) -> list[int]:
        """Those that every one of the runs has."""
        made = [{each["fold"] for each in self.folds(run)} for run in runs]
        return sorted(set.intersection(*made)) if made else []

    def lead(self, first: Run, second: Run, folds: Sequence[int] = plan.FOLDS) -> Estimate | None:
        """In AUC, over those of the folds that both have."""
        pairs = map(self.paired, first.folds(folds), second.folds(folds))
        scored = [pair for pair in pairs if pair and pair[0]["auc"] is not None]
        return resampling.auc_difference(scored) if scored and first != second else None

    def mean_lead(self, firsts: Sequence[Run], seconds: Sequence[Run]) -> Estimate | None:
        """In AUC, over pairs of runs on different data, and the folds that all of them have."""
        folds = self.shared_folds([*firsts, *seconds])
        pairs = [
            self.paired(*each)
            for first, second in zip(firsts, seconds, strict=True)
            for each in zip(first.folds(folds), second.folds(folds), strict=True)
        ]
        scored = [pair for pair in pairs if pair and pair[0]["auc"] is not None]
        return resampling.auc_difference(scored) if 0 < len(scored) == len(pairs) else None

    def recovery_lead(self, first: Run, second: Run, correlation: str) -> Estimate | None:
        """In the mean over simulated students of that correlation with their true ability."""
        if not (pair := self.paired(first, second)):
            return None
        a, b = (resampling.unpacked(each["by_student"][correlation]) for each in pair)
        return metrics.mean_interval(a - b)
