"""A function for each command. Results go to standard output, and progress to standard error."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import ktfast
from ktfast.cli.arguments import given
from ktfast.data import export
from ktfast.data import fetch as downloads
from ktfast.data.log import Log
from ktfast.data.options import ReadOptions
from ktfast.errors import KtfastError
from ktfast.models import DEFAULT_MODEL
from ktfast.settings import Settings, protocol_notice

if TYPE_CHECKING:
    from ktfast.tracer import Tracer


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _read(arguments: Namespace, protocol: str | None) -> Log:
    log = ktfast.read_log(arguments.data, protocol or "default", **given(arguments, ReadOptions))
    for note in log.notes:
        _tell(note)
    return log


def _settings(arguments: Namespace) -> dict[str, Any]:
    return (
        given(arguments, Settings)
        | dict(arguments.set)
        | ({"preset": arguments.preset} if arguments.preset else {})
    )


def _load(arguments: Namespace) -> "Tracer":
    from ktfast.training import devices

    tracer = ktfast.load(arguments.folder, arguments.device)
    _tell(f"{tracer.settings.model} on {devices.describe(tracer.model.device)}")
    if notice := protocol_notice(tracer.record["protocol"], tracer.settings):
        _tell(notice)
    return tracer


def _load_and_read(arguments: Namespace) -> tuple["Tracer", Log]:
    tracer = _load(arguments)
    log = _read(arguments, tracer.record["protocol"])
    for kind, unseen in zip(("an item", "a skill"), tracer.vocabulary.unseen(log), strict=True):
        if unseen.any():
            _tell(
                f"{unseen.sum():,} answers have {kind} that training did not see, and use the "
                "trained stand-in"
            )
    return tracer, log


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
    inputs = [
        Path(name)
        for name in (*getattr(arguments, "data", ()), *getattr(arguments, "metadata", ()))
    ]
    inputs += arguments.folder.glob("*.json")
    if (
        arguments.out
        and arguments.out.exists()
        and any(each.exists() and each.samefile(arguments.out) for each in inputs)
    ):
        raise KtfastError(f"--out {arguments.out} is one of the inputs; choose another file")


def _write(arguments: Namespace, frame: pd.DataFrame) -> None:
    if arguments.out is None:
        export.defused(frame).to_csv(sys.stdout, index=False)
    else:
        export.write_table(frame, arguments.out)
        _tell(f"wrote {len(frame):,} rows to {arguments.out}")


def train(arguments: Namespace) -> None:
    from ktfast.training import devices

    start = ktfast.load(arguments.start, "cpu") if arguments.start else None
    log = _read(arguments, arguments.protocol or (start.record["protocol"] if start else None))
    tracer = ktfast.fit(
        log,
        arguments.model,
        start=start,
        out=arguments.out,
        overwrite=arguments.overwrite,
        device=arguments.device,
        **_settings(arguments),
    )
    if devices.process_rank()[0] == 0:
        scores = tracer.record["metrics"] | {"protocol": log.protocol}
        _print(
            arguments,
            tracer.record,
            _scores(f"validation, epoch {scores['epoch']}", scores),
            f"saved in {arguments.out}",
        )


def cv(arguments: Namespace) -> None:
    log = _read(arguments, arguments.protocol)
    result = ktfast.cross_validate(
        log,
        arguments.model or DEFAULT_MODEL,
        fold=arguments.fold,
        device=arguments.device,
        **_settings(arguments),
    )
    lines = [
        _scores(f"fold {each['fold']} {side}", scores)
        for each in result["folds"]
        for side, scores in (("validation", each["validation"]), ("test", each))
    ]
    _print(arguments, result, *lines, _scores("mean test", result))


def evaluate(arguments: Namespace) -> None:
    tracer, log = _load_and_read(arguments)
    scores = tracer.evaluate(log)
    _print(arguments, scores, _scores(tracer.settings.model, scores))


def predict(arguments: Namespace) -> None:
    _check_output(arguments)
    tracer, log = _load_and_read(arguments)
    _write(arguments, tracer.predict(log))


def mastery(arguments: Namespace) -> None:
    _check_output(arguments)
    tracer, log = _load_and_read(arguments)
    _write(
        arguments, tracer.mastery(log, arguments.after_each, arguments.students, arguments.skills)
    )


def difficulty(arguments: Namespace) -> None:
    _check_output(arguments)
    _write(arguments, _load(arguments).difficulty())


def report(arguments: Namespace) -> None:
    _check_output(arguments)
    tracer, log = _load_and_read(arguments)
    tracer.report(log, arguments.out, arguments.students)
    _tell(f"wrote {arguments.out}")


def inspect(arguments: Namespace) -> None:
    log = ktfast.read_log(
        arguments.data, arguments.protocol or "default", **given(arguments, ReadOptions)
    )
    counts = log.summary()
    lines = [
        f"{name.replace('_', ' '):<14} {value if isinstance(value, str) else format(value, ',')}"
        for name, value in (log.source | counts).items()
    ]
    _print(
        arguments,
        counts | {"columns": log.source, "notes": log.notes, "data_hash": log.digest},
        *lines,
        *(log.notes or ["nothing was merged or dropped"]),
    )


def tune(arguments: Namespace) -> None:
    log = _read(arguments, arguments.protocol)
    best = ktfast.tune(
        log,
        arguments.model or DEFAULT_MODEL,
        trials=arguments.trials,
        study=arguments.study,
        device=arguments.device,
        **_settings(arguments),
    )
    flags = " ".join(f"--set {name}={value}" for name, value in best["settings"].items())
    _print(
        arguments,
        best,
        f"best validation AUC of {best['trials']} trials: {best['validation_auc']:.4f}",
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
    from ktfast.reproduce.main import reproduce

    print(
        reproduce(
            arguments.out,
            arguments.data,
            arguments.logs,
            arguments.stages,
            arguments.match,
            arguments.device,
            dict(arguments.set),
        )
    )


def demo(arguments: Namespace) -> None:
    from ktfast import metrics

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
