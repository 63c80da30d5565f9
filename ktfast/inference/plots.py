"""Plots of a trained model. Each function returns a matplotlib figure, and needs no display."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ktfast.data.log import Log
from ktfast.errors import KtfastError
from ktfast.inference import difficulty, mastery, metrics, moments
from ktfast.inference.trained import Data, Trained

LONGEST_LABEL = 36
CHANCE = "chance of a right answer"
MARKERS = "os^Dv"  # so that colour alone does not tell lines apart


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


def _most_practised(tracer: Trained, log: Log, count: int, start: int = 0) -> list[str]:
    """Among the answers from `start` on."""
    data = tracer.vocabulary.encode(log)
    sets = data.skill_sets
    uses = np.bincount(data.skill_set[start:], minlength=len(sets.sizes))
    totals = np.bincount(sets.members, uses[sets.owners], 2)[1:]
    order = np.argsort(-totals, kind="stable")[:count]
    return tracer.vocabulary.skills[order[: max(np.count_nonzero(totals), 1)]].tolist()


def class_mastery(
    tracer: Trained, data: Data, students: int = 40, skills: int = 25, at: Any = None
) -> Figure:
    """A heat map of the chance of a correct answer, hatched where a skill was not practised.

    Args:
        tracer: A trained model.
        data: A log, a DataFrame, a path, or a list of paths.
        students: How many of the busiest students to show.
        skills: The same for skills.
        at: As for `Tracer.mastery`.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.class_mastery(tracer, answers)
    """
    log, moment = moments.until(tracer, tracer.read(data), at)
    log = log.take(np.argsort(-log.lengths, kind="stable")[:students])
    names = _most_practised(tracer, log, skills)
    found = mastery.mastery(tracer, log, skills=names, at=moments.as_at(moment))
    grid = pd.DataFrame(
        found["probability"].where(found["answers"] > 0).to_numpy().reshape(-1, len(names))
    )
    rows, columns = (np.argsort(-grid.mean(axis=axis).to_numpy()) for axis in (1, 0))
    made, (axes,) = figure(9, 2.8 + 0.17 * len(rows))
    image = axes.imshow(
        grid.iloc[rows, columns],
        cmap="YlOrRd_r",
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="none",
    )
    axes.patch.set(hatch="////", edgecolor="darkgrey")  # shows through the empty cells
    axes.set_xticks(
        range(len(names)), _labels(names[i] for i in columns), rotation=45, ha="right", fontsize=8
    )
    axes.set_yticks(range(len(rows)), _labels(log.students[rows]), fontsize=8)
    axes.set(xlabel="skill", ylabel="student")
    axes.set_title("Hatched: not practised", loc="right", fontsize=9)
    made.colorbar(image, label=CHANCE, shrink=0.6, format=PercentFormatter(1))
    return made


def _one_student(tracer: Trained, data: Data, student: str, answers: int | None) -> Log:
    log = tracer.read(data)
    return log.take(mastery.positions_of([student], log.students, "student"), first=answers)


def _after_each(
    tracer: Trained, log: Log, column: str, skills: int, start: int = 0
) -> tuple[Figure, Axes]:
    """A line for each skill, of that column of one student's mastery, from answer `start` on."""
    names = _most_practised(tracer, log, skills, start)
    values = mastery.mastery(tracer, log, True, None, names, skipped=start)[column].to_numpy()
    values, steps = values.reshape(len(log), -1)[start:], np.arange(start, len(log)) + 1
    encoded = tracer.vocabulary.encode(log)
    practised = encoded.skill_sets.take(encoded.skill_set[start:])
    made, (axes,) = figure(9, 3.2)
    for i, (name, label) in enumerate(zip(names, _labels(names), strict=True)):
        colour, marker = f"C{i}", MARKERS[i % len(MARKERS)]
        axes.plot(steps, values[:, i], color=colour, label=label, marker=marker, markevery=[])
        own = practised.owners[practised.members == tracer.vocabulary.skill_numbers[name]]
        faces = [colour if right else "white" for right in log.correct[start + own]]
        axes.scatter(
            steps[own], values[own, i], marker=marker, edgecolors=colour, facecolors=faces, zorder=3
        )
    axes.set(xlabel="answer (filled: right, hollow: wrong)")
    axes.locator_params("x", integer=True)
    made.legend(loc="outside right upper", frameon=False, fontsize=8, title="skill")
    return made, axes


def student_progress(
    tracer: Trained, data: Data, student: str, answers: int = 60, skills: int = 5
) -> Figure:
    """The chance of a correct answer on each skill, after each of a student's latest answers.

    Args:
        tracer: A trained model.
        data: A log, a DataFrame, a path, or a list of paths.
        student: The student's id.
        answers: How many of their latest answers to show.
        skills: How many skills to show, of those most practised in these answers.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = ktfast.plots.student_progress(tracer, answers, answers["student"][0])
    """
    log = _one_student(tracer, data, student, None)
    made, axes = _after_each(tracer, log, "probability", skills, max(len(log) - answers, 0))
    axes.set(ylabel=CHANCE, ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", color="gainsboro")
    return made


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
    made, axes = _after_each(
        tracer, _one_student(tracer, data, student, answers), "ability", skills
    )
    axes.set(ylabel="ability")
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
