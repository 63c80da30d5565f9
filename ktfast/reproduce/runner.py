"""Makes the runs that have no current summary. Several processes may share one folder."""

import shutil
import sys

import torch

from ktfast.reproduce import measuring, plan
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results
from ktfast.reproduce.sources import Sources, is_rich
from ktfast.training import comparing, fitting, turns
from ktfast.training.runs import Result
from ktfast.training.trainer import Diverged
from ktfast.version import VERSION


def make(run: Run, sources: Sources, results: Results, device: torch.device) -> None:
    """Unless it is done with the same data and settings, or another process is at it.

    A run that was stopped goes on from its last epoch.
    """
    log = sources.read(run.data, run.protocol)
    about = {"ktfast": VERSION, "rich": is_rich(log)}
    experiment = measuring.recover_ability if run.data in plan.SIMULATIONS else measuring.score

    unfinished = results.files.folder / f"{run.name}.unfinished"

    def train() -> Result:
        try:
            made = experiment(run, log, run.resolved(results.overrides), device, unfinished)
        except fitting.TrainingStopped as error:
            if not isinstance(error.__cause__, Diverged):
                raise
            # A finding, which another try would repeat.
            print(f"{run.name}: {error.__cause__}", file=sys.stderr, flush=True)
            return Result(about | {"stopped": str(error.__cause__)}, {})
        scores = comparing.recorded(run.name, *made, progress=True).scores
        history = scores.pop("history")
        # The process's clock also counts other runs' turns, and waits for a GPU.
        is_timed = device.type == "cpu" and not turns.are_shared()
        seconds = sum(epoch["cpu_seconds"] for epoch in history) if is_timed else None
        scores.pop("seconds", None)
        return Result(about | scores | {"epochs": len(history), "cpu_seconds": seconds}, {})

    def measure() -> Result:
        result = train()
        shutil.rmtree(unfinished, ignore_errors=True)
        return result

    results.files.make(run.name, results.facts(run) | {"data_hash": log.digest}, measure)
