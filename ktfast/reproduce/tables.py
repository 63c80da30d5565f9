"""Writes the page of results. A run with no result shows as "not run"."""

from collections.abc import Sequence
from pathlib import Path

from ktfast.files import write_bytes
from ktfast.reproduce import figures, paper_tables, plus_tables
from ktfast.reproduce.runner import Results
from ktfast.training.tables import markdown


def write(results: Results, described: Sequence[str], logs: Sequence[str], folder: Path) -> Path:
    everything = results.everything()
    sizes = {
        each["model"]: each["config"] for each in sorted(everything, key=lambda each: each["model"])
    }
    sized = ("slots", "dim", "hidden", "key_dim", "heads", "feed_forward")
    sections = {
        "Sizes and hardware": [
            f"{len(everything)} runs, on: "
            f"{' and '.join(sorted({each['hardware'] for each in everything})) or 'nothing yet'}.",
            markdown(
                [
                    {"model": model}
                    | {name: str(config["options"].get(name, "")) for name in sized}
                    for model, config in sizes.items()
                ]
            ),
        ],
        "Accuracy, parameters and time (Tables III, V and VI)": paper_tables.accuracy(results),
        "Mean over the benchmarks": paper_tables.averages(results),
        "Sweeps (Table II, Fig. 4)": paper_tables.sweeps(results),
        "Erase and add norms (Table IV)": paper_tables.norms(results),
        "Ability recovery (Table VII)": paper_tables.recovery(results),
        "Forgetting and rich features (Yu and Zheng)": paper_tables.ablation(results, described),
        "deep-irt-plus": plus_tables.everything(results, logs),
    }
    parts = [
        "# Results",
        "Written by `ktfast reproduce`. Scores are on test students, as mean ± sd over the folds "
        "listed. Brackets hold a paired 95% interval from 1,000 resamples of students, on the "
        "folds that both runs have. CPU s is the processor time to train one fold, early stopping "
        "included.",
        *(part for title, body in sections.items() for part in (f"## {title}", *body)),
        *(f"![{title}]({name})" for title, name in figures.write(results, folder).items()),
    ]
    write_bytes(folder / "results.md", ("\n\n".join(filter(None, parts)) + "\n").encode())
    return folder / "results.md"
