"""Writes the page of results. A run with no current summary shows as "not run"."""

from collections import Counter
from pathlib import Path

from ktfast.files import write_bytes
from ktfast.reproduce import cells, claims, figures, overview, paper_tables, plan, plus_tables
from ktfast.reproduce.resampling import RESAMPLES, Summary
from ktfast.reproduce.results import Results
from ktfast.training.tables import markdown

SIZES = ("slots", "dim", "hidden", "key_dim", "heads", "feed_forward")


def _sizes(made: list[Summary]) -> str:
    """On the benchmarks."""
    configs = {each["model"]: each["config"] for each in made if each["data"] in plan.BENCHMARKS}
    return markdown(
        [
            {"model": model}
            | {name: str(config["options"].get(name, "")) for name in SIZES}
            | {"learning_rate": str(config["learning_rate"]) if config["epochs"] else ""}
            for model, config in sorted(configs.items())
        ]
    )


def _hardware(made: list[Summary]) -> str:
    counts = Counter(each["hardware"] for each in made)
    return markdown([{"hardware": name, "runs": str(each)} for name, each in counts.most_common()])


def write(results: Results, logs: plan.Logs, folder: Path) -> Path:
    stages = plan.stages(logs, results.overrides)
    planned = dict.fromkeys(run for runs in stages.values() for run in runs)
    made = [*filter(None, map(results.get, planned))]
    unused = set(results.names()) - {run.name for run in planned if results.current(run)}
    has_eedi = any(each["data"] == plan.EEDI for each in made)
    benchmarks = [*(plan.BENCHMARKS if has_eedi else plan.PUBLIC)]
    sections = {
        "Accuracy at a glance": overview.table(results, benchmarks),
        "The papers' claims": claims.everything(results, benchmarks, logs),
        "Accuracy, parameters and time (Tables III, V and VI)": [
            "Scores are on test students, as mean ± sd over the folds listed. Brackets hold a "
            f"paired 95% interval from {RESAMPLES} resamples of students, on the folds that both "
            "runs have. CPU s is the processor time to train for fold 1, early stopping included. "
            "A table has it if one kind of CPU made all those runs, one at a time in each process.",
            *paper_tables.accuracy(results, benchmarks),
        ],
        "Mean over the benchmarks": paper_tables.averages(results),
        "Leak-free accuracy": paper_tables.leak_free(results, benchmarks),
        "Sweeps (Table II, Fig. 4)": paper_tables.sweeps(results),
        "Erase and add norms (Table IV)": paper_tables.norms(results),
        "Ability recovery (Table VII)": paper_tables.recovery(results),
        "Forgetting and rich features (Yu and Zheng)": paper_tables.ablation(results, logs.rich),
        "deep-irt-plus": plus_tables.everything(results, logs.every),
        "Sizes and hardware": [_sizes(made), _hardware(made)],
    }
    opening = [
        f"Written by `ktfast reproduce` from {len(made)} runs.",
        f"They were made with `{cells.assignments(results.overrides)}`, in place of the plan's "
        "settings." * bool(results.overrides),
        f"Summaries left out, as they do not match the plan: {len(unused)}." * bool(unused),
        "The paper also uses Eedi, whose folds are not available." * (not has_eedi),
    ]
    parts = [
        "# Results",
        " ".join(filter(None, opening)),
        *(part for title, body in sections.items() for part in (f"## {title}", *body)),
        *(f"![{title}]({name})" for title, name in figures.write(results, folder).items()),
    ]
    write_bytes(folder / "results.md", ("\n\n".join(filter(None, parts)) + "\n").encode())
    return folder / "results.md"
