"""The figures that go with the tables."""

from pathlib import Path

from matplotlib.figure import Figure

from ktfast import plots
from ktfast.files import replacing
from ktfast.reproduce import plan
from ktfast.reproduce.runner import Results


def sweeps(results: Results) -> Figure | None:
    found = {
        name: {
            "/".join(map(str, varied.values())): result["auc"]
            for run, varied in zip(plan.sweep(name), values, strict=True)
            if (result := results.get(run))
        }
        for name, values in plan.SWEEPS.items()
    }
    found = {name: points for name, points in found.items() if points}
    if not found:
        return None
    figure, panels = plots.figure(1 + 2.8 * len(found), 2.8, len(found))
    for axes, (name, points) in zip(panels, found.items(), strict=True):
        axes.plot(list(points), list(points.values()), "o-")
        axes.set(xlabel=name, ylabel="test AUC")
    return figure


def write(results: Results, folder: Path) -> dict[str, str]:
    """Returns the file's name for each figure that had something to show."""
    written = {}
    for title, draw in {"Sweeps": sweeps}.items():
        if figure := draw(results):
            written[title] = f"{draw.__name__.replace('_', '-')}.png"
            with replacing(folder / written[title]) as draft:
                figure.savefig(draft, dpi=100)
    return written
