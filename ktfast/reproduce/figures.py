"""The figures that go with the tables."""

from pathlib import Path

from matplotlib.figure import Figure

from ktfast.files import replacing
from ktfast.inference import plots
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


def accuracy_and_time(results: Results) -> Figure | None:
    runs = [*plan.every_model("assist2009", "default"), plan.plus("assist2009")]
    found = {
        run.model: result for run in runs if (result := results.get(run))
    }  # with items, if run
    if not found:
        return None
    figure, (axes,) = plots.figure(7.5, 4.4)
    # Neighbours in accuracy are labelled on opposite sides.
    for rank, (model, result) in enumerate(sorted(found.items(), key=lambda each: each[1]["auc"])):
        place = result["cpu_seconds"], result["auc"]
        axes.plot(
            *place,
            "o",
            color="C1" if model == plan.PLUS else "C0" if result["config"]["items"] else "grey",
        )
        shift, side = (-6, "right") if rank % 2 == 0 else (6, "left")
        axes.annotate(model, place, (shift, -3), textcoords="offset points", ha=side, fontsize=9)
    axes.set(xscale="log", xlabel="processor seconds to train", ylabel="test AUC")
    axes.set_title("ASSIST2009, fold 1, no leak; grey models see skills but not items", fontsize=10)
    axes.margins(x=0.13)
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
