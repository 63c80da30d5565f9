"""What `compare` returns: the table, the predictions and the figure."""

import html
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast import files
from ktfast.data import export
from ktfast.data.log import Log, kept
from ktfast.data.predictions import in_input_order
from ktfast.errors import KtfastError
from ktfast.inference import metrics
from ktfast.training import crossval, tables
from ktfast.training.runs import Result
from ktfast.training.splitting import Folds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = {
    "markdown": "comparison.md",
    "latex": "comparison.tex",
    "csv": "comparison.csv",
    "figure": "comparison.png",
    "predictions": "comparison-predictions.parquet",
}
_DIFFERENCE = ("auc_difference", "difference_low", "difference_high")
Arrays = dict[str, NDArray]


def auc_difference(pairs: Iterable[tuple[Arrays, Arrays]]) -> tuple[float, float, float] | None:
    """The first run's AUC minus the second's, with its interval, over the folds that have one."""
    varied = [(first, second) for first, second in pairs if 0 < first["correct"].mean() < 1]
    folds = [
        (first["lengths"], first["correct"], first["probability"], second["probability"])
        for first, second in varied
    ]
    students = [first["students"] for first, _ in varied if "students" in first]
    return metrics.paired_interval(folds, students=students or None) if folds else None


def check_folder(folder: Path, log: Log) -> None:
    if folder.exists() and not folder.is_dir():
        raise KtfastError(f"{folder} is a file; a comparison is saved as a folder")
    for name in FILES.values():
        files.check_output(folder / name, log.provenance.paths)


class Comparison:
    """Several models' results on the same folds. It prints, and shows in a notebook, as its table.

    Attributes:
        table: A row for each model. `model` is its label. `auc`, `accuracy`, `loss`, `r2` and `ece`
            are means over the test folds, with standard deviations in `auc_sd` and so on.
            `auc_difference` is its AUC minus the reference's, and `difference_low` and
            `difference_high` bound its paired 95% interval. `parameters` and `seconds` of training
            are for one run.
        predictions: Each model's out-of-fold prediction of each tested answer. The columns are
            `model`, `fold` and those of `Tracer.predict`. Each model's rows are in the input's
            order, with a DataFrame's own index.
        folds: Each run's own scores, with its settings and history, in a list for each label.
        reference: The label of the model that the others are set against.

    Example:
        >>> result = ktfast.compare(answers, ["bkt", "dkt"], fold=1, epochs=1, progress=False)
        >>> result.predictions.groupby("model", observed=True).size().to_dict()
        {'bkt': 288, 'dkt': 288}
    """

    def __init__(
        self, log: Log, folds: Folds, results: dict[str, list[Result]], reference: str
    ) -> None:
        self.reference = reference
        self.folds = {label: [each.scores for each in runs] for label, runs in results.items()}
        self._log = log
        self._arrays = {label: [each.arrays for each in runs] for label, runs in results.items()}
        self._tested = {each["fold"]: folds.tested(each["fold"]) for each in self.folds[reference]}
        self._by_time = folds.by == "time"
        self.table = pd.DataFrame([*map(self._row, results)])

    def _row(self, label: str) -> dict[str, Any]:
        runs = self.folds[label]
        difference = None
        if label != self.reference:
            pairs = zip(self._arrays[label], self._arrays[self.reference], strict=True)
            difference = auc_difference(pairs)
        scores = crossval.summary(runs)
        return {
            "model": label,
            **{name: np.nan if value is None else value for name, value in scores.items()},
            **dict(zip(_DIFFERENCE, difference or [np.nan] * 3, strict=True)),
            "parameters": round(np.mean([each["parameters"] for each in runs])),
            "seconds": np.mean([each["seconds"] for each in runs]),
            "protocol": self._log.protocol,
        }

    @cached_property
    def predictions(self) -> pd.DataFrame:
        tested, places = np.concatenate([*self._tested.values()]), np.full(len(self._log), -1)
        places[tested] = np.arange(len(tested))
        answers = in_input_order(kept(self._log, places >= 0), places[places >= 0])
        order = answers["probability"].to_numpy()  # where in `tested` each row is
        sizes = [each["answers"] for each in self.folds[self.reference]]
        answers.insert(0, "fold", np.repeat([*self._tested], sizes)[order])
        parts = [
            answers.assign(probability=np.concatenate([run["probability"] for run in runs])[order])
            for runs in self._arrays.values()
        ]
        joined = pd.concat(parts)
        owners = np.arange(len(parts)).repeat(len(answers))
        joined.insert(0, "model", pd.Categorical.from_codes(owners, [*self._arrays]))
        return joined

    def to_markdown(self) -> str:
        """The main columns of `table`, rounded, in Markdown.

        Returns:
            The table, and a note on how to read it.

        Example:
            >>> result = ktfast.compare(answers, ["bkt"], fold=1, epochs=1, progress=False)
            >>> result.to_markdown()[:13]
            '| model | AUC'
        """
        rows = [
            {tables.plain_markdown(name): cell for name, cell in row.items()}
            | {"model": tables.plain_markdown(row["model"])}
            for row in self._cells()
        ]
        return f"{tables.markdown(rows)}\n\n{self._note()}"

    def to_latex(self) -> str:
        """The main columns of `table`, rounded, in LaTeX.

        Returns:
            A `tabular`, which needs the package booktabs.

        Example:
            >>> result = ktfast.compare(answers, ["bkt"], fold=1, epochs=1, progress=False)
            >>> "toprule" in result.to_latex()
            True
        """
        return f"% {self._note()}\n{tables.latex(self._cells())}"

    def to_csv(self) -> str:
        """Every column of `table`, unrounded.

        Returns:
            CSV text, in which a label that a spreadsheet would run gains a leading `'`.

        Example:
            >>> result = ktfast.compare(answers, ["bkt"], fold=1, epochs=1, progress=False)
            >>> result.to_csv()[:16]
            'model,auc,auc_sd'
        """
        return export.defused(self.table).to_csv(index=False, lineterminator="\n")

    def figure(self) -> "Figure":
        """Each model's AUC on each fold, beside its difference from the reference.

        Returns:
            A matplotlib figure.

        Example:
            >>> result = ktfast.compare(answers, ["bkt"], fold=1, epochs=1, progress=False)
            >>> result.figure().savefig("comparison.svg")
        """
        from ktfast.inference import plots  # matplotlib is slow to import

        table, places = self.table, np.arange(len(self.table))
        longest = max(map(len, self.folds))
        made, (scores, gaps) = plots.figure(7 + 0.09 * longest, 1.3 + 0.35 * len(table), 2)
        for place, runs in enumerate(self.folds.values()):
            aucs = np.array([each["auc"] for each in runs], float)
            scores.plot(aucs, np.full(len(aucs), place), "|", color="grey")
        scores.plot(table["auc"], places, "o")
        scores.set_yticks(places, [*self.folds], parse_math=False)
        scores.set_xlabel("test AUC: the mean, and each fold")
        gaps.axvline(0, color="grey", linestyle=":")
        gaps.hlines(places, table["difference_low"], table["difference_high"])
        gaps.plot(table["auc_difference"], places, "o")
        gaps.set_yticks(places, [""] * len(places))
        gaps.set_xlabel(f"AUC minus {self.reference}'s,\nwith its 95% interval", parse_math=False)
        for axes in scores, gaps:
            axes.set_ylim(len(table) - 0.5, -0.5)
            axes.locator_params("x", nbins=5)
        if self._log.protocol == "paper":
            made.suptitle("paper protocol")
        return made

    def save(self, folder: str | os.PathLike) -> None:
        """Writes the tables, the figure and the predictions, as `compare` does with `out`.

        Args:
            folder: It gets `comparison.md`, `.tex`, `.csv` and `.png`, and
                `comparison-predictions.parquet`, in place of any earlier ones.

        Example:
            >>> result = ktfast.compare(answers, ["bkt"], fold=1, epochs=1, progress=False)
            >>> result.save("comparison")
        """
        check_folder(Path(folder), self._log)
        paths = {part: Path(folder, name) for part, name in FILES.items()}
        files.write_bytes(paths["markdown"], f"{self.to_markdown()}\n".encode())
        files.write_bytes(paths["latex"], f"{self.to_latex()}\n".encode())
        export.write_table(self.table, paths["csv"])
        export.write_table(self.predictions, paths["predictions"])
        with files.replacing(paths["figure"]) as draft:
            self.figure().savefig(draft, dpi=150)

    def _cells(self) -> list[dict[str, str]]:
        rows = []
        for row in self.table.to_dict("records"):
            cells = {"model": row["model"]}
            for name, heading in tables.HEADINGS.items():
                cells[heading] = tables.mean(self.folds[row["model"]], name) or "undefined"
            gap, low, high = (row[name] for name in _DIFFERENCE)
            difference = "" if np.isnan(gap) else tables.interval((gap, low, high))
            cells[f"AUC minus {self.reference}'s"] = difference
            cells["parameters"] = f"{row['parameters']:,}"
            rows.append(cells)
        return rows

    def _note(self) -> str:
        numbers = ", ".join(map(str, self._tested))
        folds = f"mean ± sd over folds {numbers}" if len(self._tested) > 1 else f"fold {numbers}"
        whose = "later than the training ones" if self._by_time else "of test students"
        note = (
            f"Scores on {self.table['answers'][0]:,} answers {whose}, {folds}. Brackets hold "
            "a paired 95% interval from resampling students."
        )
        if self._log.protocol == "paper":
            note += " Under the paper protocol, a multi-skill answer leaks its label."
        return note

    def _shown(self) -> pd.DataFrame:
        headings, *rows = tables.grid(self._cells())
        return pd.DataFrame(rows, columns=headings)

    def __repr__(self) -> str:
        return f"{self._shown().to_string(index=False)}\n{self._note()}"

    def _repr_html_(self) -> str:
        table = self._shown().to_html(index=False, classes="tex2jax_ignore mathjax_ignore")
        return f"{table}<p>{html.escape(self._note())}</p>"
