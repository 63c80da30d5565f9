"""The figures that go with the tables."""

from pathlib import Path

from matplotlib.figure import Figure

from ktfast.files import replacing
from ktfast.inference import plots
from ktfast.reproduce import plan
from ktfast.reproduce.results import Results


def sweeps(results: Results) -> Figure | None:
    found = {
        name: {
            "/".join(map(str, varied.values())): result["auc"]
            for run, varied in zip(plan.sweep(name, results.overrides), values, strict=True)
            if (result := results.get(run))
        }
        for name, values in plan.SWEEPS.items()
    }
    found = {name: points for name, points in found.items() if len(points) > 1}
    if not found:
        return None
    figure, panels = plots.figure(1 + 2.8 * len(found), 2.8, len(found))
    for axes, (name, points) in zip(panels, found.items(), strict=True):
        axes.plot(list(points), list(points.values()), "o-")
        axes.set(xlabel=name, ylabel="test AUC")
    return figure


def accuracy_and_time(results: Results) -> Figure | None:
    """Each model has a row of its own, so no two labels can meet."""
    found: dict[str, tuple[float, float, str]] = {}
    runs = [*filter(results.get, plan.leak_free_table("assist2009"))]
    # A model's run with items comes first.
    for run, taken in zip(runs, results.seconds(runs) or (), strict=False):
        if (result := results.get(run)) and result["auc"] is not None:
            colour = "C1" if run.model == plan.PLUS else "C0" if run.uses_items() else "grey"
            found.setdefault(run.model, (result["auc"], taken, colour))
    if not found:
        return None
    models = sorted(found, key=found.__getitem__)
    aucs, seconds, colours = zip(*(found[model] for model in models), strict=True)
    figure, (accuracy, time) = plots.figure(7.5, 1.4 + 0.24 * len(models), 2)
    for axes, values in (accuracy, aucs), (time, seconds):
        axes.scatter(values, models, color=colours, zorder=2)
        axes.grid(axis="y", color="0.9")
    accuracy.set(xlabel="test AUC")
    accuracy.locator_params(axis="x", nbins=5)
    time.set_xscale("symlog", linthresh=1)
    time.set(xlabel="processor seconds to train", xlim=(0, 2 * max(1, *seconds)))
    time.tick_params(labelleft=False)
    figure.suptitle("ASSIST2009, fold 1, no leak; grey models see skills but not items", size=10)
    return figure


def write(results: Results, folder: Path) -> dict[str, str]:
    """Returns the file's name for each figure that had something to show."""
    written = {}
    for title, draw in {
        "Sweeps": sweeps,
        "Accuracy against training time": accuracy_and_time,
    }.items():
        if figure := draw(results):
            written[title] = f"{draw.__name__.replace('_', '-')}.png"
            with replacing(folder / written[title]) as draft:
                figure.savefig(draft, dpi=100)
    return written
