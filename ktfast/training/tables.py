"""Tables of results: what goes in their cells, and their text in Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ktfast.inference import metrics

type Rows = Sequence[Mapping[str, str]]
HEADINGS = {"auc": "AUC", "accuracy": "accuracy", "loss": "loss", "r2": "R²"}
# An underscore inside a word means nothing to Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # or they would extend a `\\`
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "²": "$^2$"}
)


def mean(folds: Sequence[dict[str, Any]], name: str, digits: int = 4) -> str:
    """A score as mean ± sd over the folds that have it, and "" if none has."""
    figures = metrics.mean_and_sd([each[name] for each in folds])
    return " ± ".join(f"{each:.{digits}f}" for each in figures if each is not None)


def interval(estimate: tuple[float, float, float], digits: int = 4) -> str:
    gap, low, high = (f"{each:+.{digits}f}" for each in estimate)
    return f"{gap} [{low}, {high}]"


def plain_markdown(text: str) -> str:
    """Markdown that shows as this text."""
    return _MARKDOWN.sub(r"\\\g<0>", text)


def grid(rows: Rows) -> list[list[str]]:
    """The headings and then each row's cells, without the columns that are empty."""
    names = dict.fromkeys(name for row in rows for name in row)
    used = [name for name in names if any(row.get(name) for row in rows)]
    return [used, *([row.get(name, "") for name in used] for row in rows)]


def markdown(rows: Rows) -> str:
    """Aligned for reading as text. The cells are taken to be Markdown already."""
    names, *body = grid(rows)
    if not names:
        return ""
    lines = _aligned([names, ["---"] * len(names), *body])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def latex(rows: Rows) -> str:
    """A `tabular`, with the rules of the package booktabs."""
    cells = _aligned([[cell.translate(_LATEX) for cell in line] for line in grid(rows)])
    head, *body = (" & ".join(line) + r" \\" for line in cells)
    opening = r"\begin{tabular}{l" + "r" * (len(cells[0]) - 1) + "}"
    return "\n".join(
        [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _aligned(lines: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [[*map(str.ljust, line, widths)] for line in lines]
