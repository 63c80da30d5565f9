"""The tables for deep-irt-plus."""

from collections.abc import Sequence

from ktfast.reproduce import cells, plan
from ktfast.reproduce.cells import difference, scores
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results
from ktfast.training.settings import PAPER_WINDOW
from ktfast.training.tables import markdown, mean


def _histories(data: str) -> dict[str, Run]:
    return {
        "whole histories": plan.plus(data),
        "windows of 200": plan.plus(data, window=PAPER_WINDOW),
    }


def _benchmarks(results: Results) -> str:
    rows = []
    for data in plan.PUBLIC:
        for histories, run in _histories(data).items():
            found = results.folds(run)
            rows.append(
                {"data": data, "sees": histories}
                | scores(results, run)
                | {
                    "AUC without fold 2": mean(
                        [each for each in found if each["fold"] != 2], "auc"
                    ),
                    "calibration error": mean(found, "ece", 3),
                    "lead over akt": difference(
                        results, run, plan.at_its_best(data, "default", "akt")
                    ),
                }
            )
    return markdown(rows)


def _late_answers(results: Results) -> str:
    return markdown(
        [
            {"data": data}
            | {
                name: cells.figure(results, run, "late_auc")
                for name, run in _histories(data).items()
            }
            for data in ("assist2017", "junyi")
        ]
    )


def _logs(results: Results, logs: Sequence[str]) -> str:
    rows = [
        {"log": log, "model": model}
        | scores(results, run)
        | {"deep-irt-plus's lead": difference(results, plan.plus(log), run)}
        for log in logs
        for model in (plan.PLUS, *plan.PLUS_RIVALS)
        for run in [plan.on_log(log, model)]
    ]
    return markdown(rows) or "This needs `--logs`."


def _parts(results: Results) -> str:
    variants: dict[str, dict[str, bool]] = {"nothing": {}} | {
        part: {part: False} for part in plan.PLUS_PARTS
    }
    return markdown(
        [
            {"without": name}
            | {
                data: cells.validation(results, plan.plus(data, **each))
                for data in plan.ABLATED_DATA
            }
            for name, each in variants.items()
        ]
    )


def everything(results: Results, logs: Sequence[str]) -> list[str]:
    return [
        "The default protocol, with one configuration for all data. It was chosen on fold 2's "
        "students. akt sees windows of 200, and a lead is over the folds that both models have.",
        _benchmarks(results),
        "### AUC on answers past the 200th, fold 1",
        _late_answers(results),
        "### On other logs",
        _logs(results, logs),
        "### Validation AUC with a part taken away, fold 1",
        _parts(results),
    ]
