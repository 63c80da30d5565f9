"""The commands and their flags."""

import json
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from ktfast.data.options import PROTOCOLS, ReadOptions, flag
from ktfast.models import DEFAULT_MODEL, MODELS
from ktfast.models.settings import Settings
from ktfast.version import VERSION

_MODELS = f"{', '.join(MODELS)}, or package.module:Class"


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, such as slots=50; got {text!r}")
    if name in (
        "data",
        "model",
        "validation",
        "protocol",
        "start",
        "out",
        "overwrite",
        "device",
        "progress",
        "fold",
        "trials",
        "study",
        "callbacks",
        "models",
        "reference",
        "split",
        "cut",
        "side_by_side",
    ):
        raise ArgumentTypeError(f"{name} is not a model option")
    return name.replace("-", "_"), value


def parsed(text: str) -> Any:
    """A value of --set: a number, true, false, none, a JSON list, or else text."""
    word = {"true": True, "false": False, "none": None}
    try:
        return word[text.lower()] if text.lower() in word else json.loads(text)
    except ValueError:
        return text


def _add_fields(parser: ArgumentParser, title: str, kind: type) -> None:
    """A flag that is not given leaves no attribute, so the library's default applies."""
    group = parser.add_argument_group(title)
    for each in fields(kind):
        if each.metadata:
            extra: dict[str, Any] = {}
            if isinstance(each.default, bool):
                extra = {"action": BooleanOptionalAction}
            elif isinstance(each.default, (int, float)):
                extra = {"type": type(each.default), "metavar": "N"}
            group.add_argument(flag(each.name), default=SUPPRESS, **each.metadata, **extra)


def given(arguments: Namespace, kind: type) -> dict[str, Any]:
    return {
        each.name: getattr(arguments, each.name)
        for each in fields(kind)
        if each.metadata and each.name in arguments
    }


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="ktfast", description="Knowledge tracing on fused kernels.")
    parser.add_argument("--version", action="version", version=f"ktfast {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, *parts: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if "saved" in parts:
            sub.add_argument("folder", type=Path, metavar="DIR", help="a saved model")
            sub.add_argument("--model", metavar="MODULE:CLASS", help="its class, if it is your own")
        if "data" in parts:
            sub.add_argument(
                "data", nargs="+", metavar="DATA", help="files, or a fetched benchmark"
            )
            _add_fields(sub, "reading the data", ReadOptions)
        if "data" in parts and "saved" not in parts:
            sub.add_argument(
                "--protocol",
                choices=PROTOCOLS,
                help="'paper' scores each skill row, which leaks, in windows of 200",
            )
        if name == "compare":
            sub.add_argument(
                "--models",
                "--model",
                nargs="+",
                action="extend",
                required=True,
                metavar="NAME",
                help=f"{_MODELS}. After a name may come its own settings and label, as in: "
                "--models pfa dkvmn slots=50 label=big",
            )
        elif "settings" in parts:
            sub.add_argument("--model", metavar="NAME", help=f"{_MODELS} (default {DEFAULT_MODEL})")
        if "settings" in parts:
            sub.add_argument(
                "--preset",
                metavar="NAME",
                help="a named set of the model's options, such as assist2009 for deep-irt-hn",
            )
            _add_fields(sub, "training (`ktfast info` lists the defaults)", Settings)
        if "settings" in parts:
            sub.add_argument(
                "--split",
                choices=("student", "time"),
                default="student",
                help="hold out students (the default), or the latest answers",
            )
            sub.add_argument(
                "--cut",
                metavar="WHEN",
                help="with --split time, where testing starts: a time as the log's are written, or "
                f"a share of its answers (default {80 if name == 'train' else 50}%%)",
            )
        if name in ("cv", "compare", "tune", "reproduce"):
            sub.add_argument(
                "--side-by-side",
                type=int,
                metavar="N",
                help="runs that share a device at once (default: 5 on a GPU, and 1 on a CPU)",
            )
        if "history" in parts:
            sub.add_argument(
                "--history",
                action="append",
                metavar="FILE",
                help="the students' earlier answers, which are seen and not scored; repeat for "
                "several files",
            )
        if {"settings", "set"} & set(parts):
            sub.add_argument(
                "--set",
                type=assignment,
                action="append",
                default=[],
                metavar="NAME=VALUE",
                help="a model option, such as slots=50",
            )
        if "folds" in parts:
            sub.add_argument(
                "--fold",
                type=int,
                action="append",
                choices=range(1, 6),
                metavar="K",
                help="only run K, 1 to 5",
            )
            sub.add_argument(
                "--device", action="append", help="repeat to spread the folds (default: every GPU)"
            )
        elif {"saved", "settings", "device"} & set(parts):
            sub.add_argument(
                "--device", help="such as cpu or cuda:1 (default: a GPU if there is one)"
            )
        if "json" in parts:
            sub.add_argument("--json", action="store_true", help="print JSON")
        if "table" in parts:
            sub.add_argument(
                "--out",
                type=Path,
                metavar="FILE",
                help=".csv, .tsv, .xlsx or .parquet (default: print CSV)",
            )
        return sub

    train = command(
        "train",
        "train a model and save it; the same command resumes it",
        "data",
        "settings",
        "json",
    )
    train.add_argument("--out", type=Path, required=True, metavar="DIR", help="the model's folder")
    train.add_argument("--overwrite", action="store_true", help="replace a model in that folder")
    train.add_argument(
        "--from", dest="start", type=Path, metavar="DIR", help="go on training a saved model"
    )
    folded = "data", "settings", "folds", "json"
    command("cv", "cross-validate; five files are five given folds", *folded)
    compare = command("compare", "cross-validate several models on the same folds", *folded)
    compare.add_argument(
        "--reference", metavar="LABEL", help="the model to set the others against (default: first)"
    )
    compare.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="keeps each run, so the command resumes; gets the tables, figure and predictions",
    )
    compare.add_argument(
        "--format",
        choices=("markdown", "latex", "csv"),
        default="markdown",
        help="of the table that is printed (default markdown)",
    )
    command("evaluate", "score a saved model on a log", "saved", "data", "history", "json")
    command(
        "predict",
        "the probability of each row in a log, with or without an outcome",
        "saved",
        "data",
        "history",
        "table",
    )
    mastery = command("mastery", "each student's mastery of each skill", "saved", "data", "table")
    mastery.add_argument(
        "--after-each", action="store_true", help="after each answer, not only the last"
    )
    mastery.add_argument("--skills", nargs="+", metavar="ID", help="only these")
    command("difficulty", "each item's and skill's difficulty", "saved", "table")
    report = command("report", "write an HTML page for a teacher", "saved", "data")
    report.add_argument(
        "--out", type=Path, default=Path("report.html"), metavar="FILE", help="default report.html"
    )
    for sub in mastery, report:
        sub.add_argument("--students", nargs="+", metavar="ID", help="the students to show")
        sub.add_argument("--at", metavar="TIME", help="as of then; by default the log's last time")
    command(
        "inspect",
        "show how a file is read: columns, counts, and what is merged or dropped",
        "data",
        "json",
    )
    tune = command(
        "tune", "search settings with Optuna, on validation students", "data", "settings", "json"
    )
    tune.add_argument(
        "--trials", type=int, default=30, metavar="N", help="for this process (default 30)"
    )
    tune.add_argument(
        "--study", type=Path, metavar="FILE", help="keeps the trials; processes may share it"
    )
    command("fetch", "download a benchmark's five folds").add_argument(
        "name", help="assist2009, assist2015, assist2017, statics2011 or junyi"
    )
    simulate = command("simulate", "write simulated answers with their true parameters")
    simulate.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the items' parameters go beside it"
    )
    for name, default in (
        ("students", 2000),
        ("items", 50),
        ("skills", 1),
        ("epsilon", 0.1),
        ("seed", 0),
    ):
        simulate.add_argument(
            f"--{name}", type=type(default), default=default, metavar="N", help=f"default {default}"
        )
    reproduce = command("reproduce", "run the papers' experiments, resumably", "device", "set")
    reproduce.add_argument(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="for the page and its figures (default: results)",
    )
    reproduce.add_argument(
        "--runs", type=Path, metavar="DIR", help="for each run's summary (default: runs, in --out)"
    )
    reproduce.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="holds NAME/fold1.csv and so on (default: what fetch cached)",
    )
    reproduce.add_argument(
        "--logs",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="long tables to compare models on",
    )
    reproduce.add_argument(
        "--stages",
        nargs="*",
        metavar="NAME",
        help="run only these; with none, just write the tables",
    )
    reproduce.add_argument(
        "--match", default="", metavar="REGEX", help="make only the runs whose names match"
    )
    reproduce.add_argument(
        "--list",
        action="store_true",
        help="show the chosen runs, their state and estimated times, and make none",
    )
    command("demo", "train and evaluate on simulated students", "device")
    command("info", "show what was built and what will run").add_argument(
        "--check", action="store_true", help="compare each kernel with the reference"
    )
    return parser
