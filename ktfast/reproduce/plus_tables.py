"""The tables for deep-irt-plus."""

from collections.abc import Sequence

import numpy as np

from ktfast.arrays import ranges
from ktfast.inference import metrics
from ktfast.reproduce import plan
from ktfast.reproduce.cells import NOT_RUN, difference, mean, scores
from ktfast.reproduce.plan import Run
from ktfast.reproduce.runner import Results
from ktfast.training.settings import PAPER_WINDOW
from ktfast.training.tables import markdown


def _benchmarks(results: Results) -> str:
    rows = []
    for data in plan.PLUS_DATA:
        for histories, run in (
            ("whole", plan.plus(data)),
            ("windows of 200", plan.plus(data, window=PAPER_WINDOW)),
        ):
            found = results.folds(run)
            row = {"data": data, "histories": histories} | scores(results, run)
            if found:
                row["AUC without run 2"] = mean(
                    [each for each in found if each["fold"] != 2], "auc"
                )
                row["calibration error"] = mean(found, "ece", 3)
            rows.append(row)
    return markdown(rows)


def _rivals(results: Results) -> str:
    """Where no answer has several skills, the paper protocol is the same as windows of 200."""
    rivals = [plan.benchmark("assist2009", "default", "akt", True)]
    rivals += [plan.benchmark(data, "paper", "akt") for data in ("statics2011", "assist2015")]
    rivals += [plan.benchmark("junyi", "paper", model) for model in ("dkt", "dkvmn")]
    return markdown(
        [
            {
                "data": run.data,
                "rival, in windows of 200": run.model,
                "lead with windows": difference(
                    results, plan.plus(run.data, window=PAPER_WINDOW), run
                )
                or NOT_RUN,
                "lead with whole histories": difference(results, plan.plus(run.data), run)
                or NOT_RUN,
            }
            for run in rivals
        ]
    )


def _late_answers(results: Results) -> str:
    rows = []
    for data in "assist2017", "junyi":
        row = {"data": data}
        for name, run in (
            ("whole history", plan.plus(data)),
            ("restarting", plan.plus(data, window=PAPER_WINDOW)),
        ):
            row[name] = NOT_RUN
            if results.get(run):
                arrays = results.arrays(run.name)
                late = ranges(np.zeros_like(arrays["lengths"]), arrays["lengths"]) >= PAPER_WINDOW
                if late.any():
                    row[name] = mean(
                        [metrics.score(arrays["correct"][late], arrays["probability"][late])], "auc"
                    )
        rows.append(row)
    return markdown(rows)


def _logs(results: Results, logs: Sequence[str]) -> str:
    rows = [
        {"log": log, "model": model}
        | scores(results, run)
        | {"deep-irt-plus's lead": difference(results, plan.plus(log), run)}
        for log in logs
        for model in (plan.PLUS, *plan.PLUS_RIVALS)
        for run in [plan.on_log(log, model)]
    ]
    return markdown(rows) or "Not run: name logs with `--logs`."


def _parts(results: Results) -> str:
    def validation(run: Run) -> str:
        found = results.get(run)
        return mean([found["validation"]], "auc") if found else NOT_RUN

    variants: dict[str, dict[str, bool]] = {"nothing": {}} | {
        part: {part: False} for part in plan.PLUS_PARTS
    }
    return markdown(
        [
            {"without": name}
            | {data: validation(plan.plus(data, **each)) for data in plan.ABLATED_DATA}
            for name, each in variants.items()
        ]
    )


def everything(results: Results, logs: Sequence[str]) -> list[str]:
    return [
        "The default protocol, with one configuration for all data. It was chosen on run 1's "
        "validation students, whom run 2 tests on.",
        _benchmarks(results),
        "### Lead in AUC over rivals",
        _rivals(results),
        "### AUC on answers past the 200th, fold 1",
        _late_answers(results),
        "### On other logs",
        _logs(results, logs),
        "### Validation AUC of run 1 with a part taken away",
        _parts(results),
    ]
