"""Makes the runs that have no current summary. Several processes may share one folder."""

import sys
import time

import torch

from ktfast.reproduce import measuring, plan
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results
from ktfast.reproduce.sources import Sources, is_rich
from ktfast.training import comparing, fitting
from ktfast.training.runs import Result
from ktfast.version import VERSION


def make(run: Run, sources: Sources, results: Results, device: torch.device) -> None:
    """Unless it is done with the same data and settings, or another process is at it."""
    log = sources.read(run.data, run.protocol)
    about = {"ktfast": VERSION, "rich": is_rich(log)}
    experiment = measuring.recover_ability if run.data in plan.SIMULATIONS else measuring.score

    def measure() -> Result:
        started = time.perf_counter()
        try:
            made = experiment(run, log, run.resolved(results.overrides), device)
        except fitting.TrainingStopped as error:  # a finding, which another try would repeat
            print(f"{run.name}: {error}", file=sys.stderr, flush=True)
            return Result(about | {"stopped": str(error)}, {})
        scores = comparing.recorded(run.name, *made, progress=True).scores
        history = scores.pop("history")
        effort = {
            "epochs": len(history),
            "cpu_seconds": sum(epoch["cpu_seconds"] for epoch in history),
            "wall_seconds": time.perf_counter() - started,
        }
        return Result(about | effort | scores, {})

    results.files.make(run.name, results.facts(run) | {"data_hash": log.digest}, measure)
