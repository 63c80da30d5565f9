"""A function for each command. Results go to standard output, and progress to standard error."""

import json
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import ktfast
from ktfast import files
from ktfast.cli.arguments import given, parsed
from ktfast.data import export
from ktfast.data import fetch as downloads
from ktfast.data.log import Log
from ktfast.data.options import ReadOptions
from ktfast.data.read import expanded
from ktfast.errors import KtfastError, KtfastWarning
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.models.settings import protocol_notice

if TYPE_CHECKING:
    from ktfast.inference.tracer import Tracer


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _read(arguments: Namespace) -> Log:
    protocol = arguments.protocol or "default"
    return ktfast.read_log(arguments.data, protocol, **given(arguments, ReadOptions))


def _settings(arguments: Namespace, model: ModelSpec) -> dict[str, Any]:
    from ktfast.cli import models

    return models.settings(arguments, model)


def _splitting(arguments: Namespace) -> dict[str, Any]:
    """The keywords that say how the log is split, and where and how the runs are made."""
    names = "split", "cut", "device", "side_by_side"
    return {name: getattr(arguments, name) for name in names if name in arguments}


def _load(arguments: Namespace) -> "Tracer":
    from ktfast.inference import devices

    tracer = ktfast.load(arguments.folder, arguments.device, model=arguments.model)
    _tell(f"{tracer.settings.model} on {devices.describe(tracer.model.device)}")
    if notice := protocol_notice(tracer.record["protocol"], tracer.settings):
        _tell(notice)
    return tracer


def _load_and_read(arguments: Namespace) -> tuple["Tracer", Log]:
    tracer = _load(arguments)
    return tracer, tracer.read(arguments.data, **given(arguments, ReadOptions))


def _scores(title: str, scores: dict[str, Any]) -> str:
    names = {"auc": "AUC", "accuracy": "accuracy", "loss": "loss", "r2": "R2"}
    shown = [
        f"{label} "
        + ("undefined" if scores[name] is None else f"{scores[name]:.4f}")
        + (f" +- {sd:.4f}" if (sd := scores.get(f"{name}_sd")) else "")
        for name, label in names.items()
    ]
    protocol = " (paper protocol)" if scores.get("protocol") == "paper" else ""
    return f"{title}{protocol}: {', '.join(shown)}, on {scores['answers']:,} answers"


def _print(arguments: Namespace, result: dict[str, Any], *lines: str) -> None:
    print(json.dumps(result, indent=1) if arguments.json else "\n".join(lines))


def _check_output(arguments: Namespace) -> None:
    if arguments.out:
        inputs = expanded(getattr(arguments, "data", [])) + getattr(arguments, "metadata", [])
        inputs += expanded(getattr(arguments, "history", None) or [])
        inputs += [arguments.item_features] if "item_features" in arguments else []
        files.check_output(arguments.out, [Path(str(each)) for each in inputs])


def _write(arguments: Namespace, frame: pd.DataFrame) -> None:
    if arguments.out is None:
        export.defused(frame).to_csv(sys.stdout, index=False)
    else:
        export.write_table(frame, arguments.out)
        _tell(f"wrote {len(frame):,} rows to {arguments.out}")


def train(arguments: Namespace) -> None:
    from ktfast.training import fitting, processes

    start = ktfast.load(arguments.start, "cpu", model=arguments.model) if arguments.start else None
    model = start.settings.kind if start else arguments.model or DEFAULT_MODEL
    log = fitting.read_for(
        arguments.data, arguments.protocol, start, **given(arguments, ReadOptions)
    )
    tracer = ktfast.fit(
        log,
        model,
        start=start,
        out=arguments.out,
        overwrite=arguments.overwrite,
        **_splitting(arguments),
        **_settings(arguments, model),
    )
    if processes.rank_and_count()[0] == 0:
        record, protocol = tracer.record, {"protocol": log.protocol}
        scores = record["metrics"] | protocol
        lines = [_scores(f"validation, epoch {scores['epoch']}", scores)]
        if "test" in record:
            lines.append(_scores(_test_title(record), record["test"] | protocol))
        _print(arguments, record, *lines, f"saved in {arguments.out}")


def _test_title(run: dict[str, Any]) -> str:
    return f"test, from {run['split']['cut']}" if "split" in run else "test"


def cv(arguments: Namespace) -> None:
    log = _read(arguments)
    result = ktfast.cross_validate(
        log,
        arguments.model or DEFAULT_MODEL,
        fold=arguments.fold,
        **_splitting(arguments),
        **_settings(arguments, arguments.model or DEFAULT_MODEL),
    )
    lines = [
        _scores(f"fold {each['fold']} {side}", scores)
        for each in result["folds"]
        for side, scores in (("validation", each["validation"]), (_test_title(each), each))
    ]
    _print(arguments, result, *lines, _scores("mean test", result))


def compare(arguments: Namespace) -> None:
    from ktfast.cli import models

    entrants, shared = models.compared(arguments)
    result = ktfast.compare(
        _read(arguments),
        entrants,
        reference=arguments.reference,
        out=arguments.out,
        fold=arguments.fold,
        **_splitting(arguments),
        **shared,
    )
    rows = result.table.astype(object).where(result.table.notna(), None).to_dict("records")
    described = [row | {"folds": result.folds[row["model"]]} for row in rows]
    text = getattr(result, f"to_{arguments.format}")().rstrip("\n")
    _print(arguments, {"reference": result.reference, "models": described}, text)
    if arguments.out:
        _tell(f"wrote the tables, the figure and the predictions to {arguments.out}")


def evaluate(arguments: Namespace) -> None:
    tracer = _load(arguments)
    scores = tracer.evaluate(arguments.data, arguments.history, **given(arguments, ReadOptions))
    _print(arguments, scores, _scores(tracer.settings.model, scores))


def predict(arguments: Namespace) -> None:
    _check_output(arguments)
    options = given(arguments, ReadOptions)
    _write(arguments, _load(arguments).predict(arguments.data, arguments.history, **options))


def mastery(arguments: Namespace) -> None:
    _check_output(arguments)
    tracer, log = _load_and_read(arguments)
    chosen = arguments.students, arguments.skills
    _write(arguments, tracer.mastery(log, arguments.after_each, *chosen, at=arguments.at))


def difficulty(arguments: Namespace) -> None:
    _check_output(arguments)
    _write(arguments, _load(arguments).difficulty())


def report(arguments: Namespace) -> None:
    _check_output(arguments)
    tracer, log = _load_and_read(arguments)
    tracer.report(log, arguments.out, arguments.students, at=arguments.at)
    _tell(f"wrote {arguments.out}")


def inspect(arguments: Namespace) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", KtfastWarning)  # the notes are part of the result
        log = _read(arguments)
    counts, origin = log.summary(), log.provenance
    shown = {
        role: f"{name} ({origin.units[role]})" if role in origin.units else name
        for role, name in log.source.items()
    }
    shown |= {
        name: repr(log.reading[name])
        for name in ("skill_separator", "pass_mark", "date_order")
        if name in log.reading
    }
    facts = [
        *shown.items(),
        *(("joined", f"{path} on {key}") for path, key in origin.joins.items()),
        ("unused", ", ".join(origin.unused) or "none"),
        (
            "rows",
            "{read:,} = {kept:,} kept + {merged:,} merged + {dropped:,} dropped".format(
                **origin.counts
            ),
        ),
        *((name, f"{value:,}") for name, value in counts.items()),
    ]
    details = {
        "columns": log.source,
        "units": origin.units,
        "joins": origin.joins,
        "unused": origin.unused,
        "rows": origin.counts,
        "reading": log.reading,
    }
    _print(
        arguments,
        counts | details | {"notes": log.notes, "data_hash": log.digest},
        *(f"{name.replace('_', ' '):<15} {value}" for name, value in facts),
        *(log.notes or ["nothing was merged or dropped"]),
    )


def tune(arguments: Namespace) -> None:
    log = _read(arguments)
    best = ktfast.tune(
        log,
        arguments.model or DEFAULT_MODEL,
        trials=arguments.trials,
        study=arguments.study,
        **_splitting(arguments),
        **_settings(arguments, arguments.model or DEFAULT_MODEL),
    )
    flags = " ".join(f"--set {name}={value}" for name, value in best["settings"].items())
    _print(
        arguments,
        best,
        f"best validation AUC of {best['trials']} trials: {best['validation_auc']:.4f}",
        _scores("fold 1 test, which the search did not see", best["test"]),
        f"train with: --model {best['model']} {flags}",
    )


def fetch(arguments: Namespace) -> None:
    if arguments.name in downloads.BENCHMARKS:
        _tell(f"This is real student data. {downloads.BENCHMARKS[arguments.name]['terms']}")
    print(*downloads.fetch(arguments.name), sep="\n")


def simulate(arguments: Namespace) -> None:
    answers, items = ktfast.simulate(
        arguments.students, arguments.items, arguments.epsilon, arguments.skills, arguments.seed
    )
    files.check_output(arguments.out)
    stem, dot, suffixes = arguments.out.name.partition(".")
    beside = arguments.out.with_name(f"{stem}-items{dot}{suffixes}")
    for path in arguments.out, beside:
        if path.is_file():
            raise KtfastError(f"{path} exists; remove it or choose another name")
    export.write_table(answers, arguments.out)
    export.write_table(items, beside)
    _tell(
        f"wrote {len(answers):,} answers to {arguments.out}, and the items' parameters to {beside}"
    )


def reproduce(arguments: Namespace) -> None:
    from ktfast.reproduce.main import Reproduction

    chosen = Reproduction(
        arguments.runs or arguments.out / "runs",
        arguments.data,
        arguments.logs,
        arguments.stages,
        arguments.match,
        {name: parsed(text) for name, text in arguments.set},
    )
    if arguments.list:
        print(chosen.listing())
        return
    chosen.make(arguments.device, arguments.side_by_side)
    print(chosen.write_page(arguments.out))


def demo(arguments: Namespace) -> None:
    from ktfast.inference import metrics

    answers = ktfast.simulate(students=1000, items=60, skills=4).answers
    tested = answers["student"].isin(answers["student"].unique()[:200])
    tracer = ktfast.fit(answers[~tested], epochs=8, device=arguments.device)
    print(_scores("simulated test students", tracer.evaluate(answers[tested])))
    correct, truth = (
        answers.loc[tested, name].to_numpy() for name in ("correct", "true_probability")
    )
    print(_scores("knowing the true abilities", metrics.score(correct, truth)))


def info(arguments: Namespace) -> None:
    from ktfast.cli import info

    info.show()
    if arguments.check:
        info.check()
