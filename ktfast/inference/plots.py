"""Plots of a trained model. Each function returns a matplotlib figure, and needs no display."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ktfast.data.log import Log
from ktfast.errors import KtfastError
from ktfast.inference import difficulty, mastery, metrics
from ktfast.inference.trained import Data, Trained

LONGEST_LABEL = 36


class _ShownInNotebooks(Figure):
    """Jupyter shows a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def figure(width: float, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    made = _ShownInNotebooks((width, height), layout="constrained")
    axes = list(made.subplots(1, columns, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return made, axes


def _labels(names: Iterable[str]) -> list[str]:
    """Short, printable, and safe from matplotlib's maths and its rule on leading underscores."""
    printable = ("".join(c if c.isprintable() else " " for c in name) for name in names)
    short = (
        name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"
        for name in printable
    )
    return [" " + name.replace("$", r"\$") for name in short]


def learning_curves(tracer: Trained) -> Figure:
    """The loss and the validation AUC after each epoch.

    Args:
        tracer: A trained model.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.learning_curves(tracer)
    """
    history = pd.DataFrame(tracer.record["history"]).astype(float)
    made, (loss, auc) = figure(9, 3.2, 2)
    loss.plot(history["epoch"], history["training_loss"], "o-", label="training")
    loss.plot(history["epoch"], history["loss"], "o-", label="validation")
    auc.plot(history["epoch"], history["auc"], "o-", color="C1")
    for axes, label in (loss, "loss"), (auc, "validation AUC"):
        axes.axvline(
            tracer.record["metrics"]["epoch"], color="grey", linestyle=":", label="epoch kept"
        )
        axes.set(xlabel="epoch", ylabel=label)
        axes.locator_params("x", integer=True)
    loss.legend(frameon=False)
    return made


def _against_diagonal(
    x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray, style: str, **labels: str
) -> Figure:
    made, (axes,) = figure(4.4, 4)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(x, y, style)
    axes.set(**labels)
    return made


def roc(predictions: pd.DataFrame) -> Figure:
    """The ROC curve.

    Args:
        predictions: What `tracer.predict` returns.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.roc(tracer.predict(answers))
    """
    counts = metrics.ranked_counts(
        predictions["correct"].to_numpy(), predictions["probability"].to_numpy()
    )
    wrong, right = (np.append(0, each[::-1].cumsum()) / max(each.sum(), 1) for each in counts)
    shown = np.linspace(0, len(wrong) - 1, 500).round().astype(int)
    title = f"AUC {metrics.area(*counts):.3f}".replace("nan", "undefined")
    return _against_diagonal(
        wrong[shown],
        right[shown],
        "-",
        xlabel="false positive rate",
        ylabel="true positive rate",
        title=title,
    )


def calibration(predictions: pd.DataFrame) -> Figure:
    """The share of correct answers against the predicted chance.

    Args:
        predictions: What `tracer.predict` returns.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.calibration(tracer.predict(answers))
    """
    predicted, observed, _ = metrics.calibration(
        predictions["correct"].to_numpy(), predictions["probability"].to_numpy()
    )
    return _against_diagonal(
        predicted,
        observed,
        "o-",
        xlabel="predicted probability",
        ylabel="share correct",
        title="Calibration",
    )


def hardest(tracer: Trained, count: int = 12) -> Figure:
    """The hardest items and skills.

    Args:
        tracer: A trained model.
        count: How many of each.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.hardest(tracer)
    """
    kinds = list(difficulty.difficulty(tracer).groupby("kind"))
    made, panels = figure(
        9, 1.2 + 0.24 * min(count, max(len(rows) for _, rows in kinds)), len(kinds)
    )
    for axes, (kind, rows) in zip(panels, kinds, strict=True):
        top = rows.nlargest(count, "difficulty")[::-1]
        axes.barh(range(len(top)), top["difficulty"], tick_label=_labels(top[kind]))
        axes.set(xlabel="difficulty", title=f"Hardest {kind}s")
    return made


def _most_practised(tracer: Trained, log: Log, count: int) -> list[str]:
    data = tracer.vocabulary.encode(log)
    sets = data.skill_sets
    uses = np.bincount(data.skill_set, minlength=len(sets.sizes))
    totals = np.bincount(sets.members, uses[sets.owners], 2)[1:]
    order = np.argsort(-totals, kind="stable")[:count]
    return tracer.vocabulary.skills[order[: max(np.count_nonzero(totals), 1)]].tolist()


def class_mastery(tracer: Trained, data: Data, students: int = 40, skills: int = 25) -> Figure:
    """A heat map of the chance of a correct answer now.

    Args:
        tracer: A trained model.
        data: A log, a DataFrame, a path, or a list of paths.
        students: How many of the busiest students to show.
        skills: The same for skills.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.class_mastery(tracer, answers)
    """
    log = tracer.read(data)
    log = log.take(np.argsort(-log.lengths, kind="stable")[:students])
    names = _most_practised(tracer, log, skills)
    grid = (
        mastery.mastery(tracer, log, False, None, names)["probability"]
        .to_numpy()
        .reshape(-1, len(names))
    )
    rows, columns = np.argsort(-grid.mean(1)), np.argsort(-grid.mean(0))
    made, (axes,) = figure(9, 2.6 + 0.17 * len(rows))
    image = axes.imshow(
        grid[rows][:, columns], cmap="RdYlBu", vmin=0, vmax=1, aspect="auto", interpolation="none"
    )
    axes.set_xticks(
        range(len(names)), _labels(names[i] for i in columns), rotation=45, ha="right", fontsize=8
    )
    axes.set_yticks(range(len(rows)), _labels(log.students[rows]), fontsize=8)
    axes.set(xlabel="skill", ylabel="student")
    made.colorbar(image, label="chance of a correct answer", shrink=0.6)
    return made


def _one_student(tracer: Trained, data: Data, student: str, answers: int) -> Log:
    log = tracer.read(data)
    return log.take(mastery.positions_of([student], log.students, "student"), first=answers)


def student_abilities(
    tracer: Trained, data: Data, student: str, answers: int = 60, skills: int = 5
) -> Figure:
    """Ability after each of a student's answers: filled marks right, hollow ones wrong.

    Args:
        tracer: A trained model.
        data: A log, a DataFrame, a path, or a list of paths.
        student: The student's id.
        answers: How many of their first answers to show.
        skills: How many of their most practised skills to show.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.student_abilities(tracer, answers, answers["student"][0])
    """
    log = _one_student(tracer, data, student, answers)
    names = _most_practised(tracer, log, skills)
    ability = (
        mastery.mastery(tracer, log, True, None, names)["ability"].to_numpy().reshape(len(log), -1)
    )
    encoded, steps = tracer.vocabulary.encode(log), np.arange(1, len(log) + 1)
    practised = encoded.skill_sets.take(encoded.skill_set)
    made, (axes,) = figure(9, 3.2)
    for i, (name, label) in enumerate(zip(names, _labels(names), strict=True)):
        axes.plot(steps, ability[:, i], color=f"C{i}", label=label)
        own = practised.owners[practised.members == tracer.vocabulary.skill_numbers[name]]
        faces = [f"C{i}" if right else "white" for right in log.correct[own]]
        axes.scatter(steps[own], ability[own, i], edgecolors=f"C{i}", facecolors=faces, zorder=3)
    axes.set(xlabel="answer (filled: right, hollow: wrong)", ylabel="ability")
    axes.locator_params("x", integer=True)
    made.legend(loc="outside right upper", frameon=False, fontsize=8)
    return made


def latent_abilities(tracer: Trained, data: Data, student: str, answers: int = 60) -> Figure:
    """What a memory model reads before each of a student's answers, layer by layer.

    Args:
        tracer: A trained model.
        data: A log, a DataFrame, a path, or a list of paths.
        student: The student's id.
        answers: How many of their first answers to show.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.latent_abilities(tracer, answers, answers["student"][0])
    """
    if not tracer.model.has_memory:
        raise KtfastError(f"{tracer.settings.model} has no memory to look into")
    steps = [
        tracer.model.latent(batch, state)
        for batch, state in mastery.trace(tracer, _one_student(tracer, data, student, answers))
    ]
    made, panels = figure(9, 3.4, len(steps[0]))
    for axes, name in zip(panels, steps[0], strict=True):
        layer = np.concatenate([step[name].cpu().numpy() for step in steps])
        limit = np.abs(layer).max() or 1
        extent = (0.5, len(layer) + 0.5, layer.shape[1] + 0.5, 0.5)
        made.colorbar(
            axes.imshow(
                layer.T,
                cmap="RdBu",
                vmin=-limit,
                vmax=limit,
                aspect="auto",
                extent=extent,
                interpolation="none",
            )
        )
        axes.set(title=name, xlabel="answer", ylabel="component")
        axes.locator_params(integer=True)
    return made
