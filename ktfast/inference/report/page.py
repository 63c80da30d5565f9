"""Fills the template with the advice, the data for its script, and the plots."""

import base64
import hashlib
import io
import warnings
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ktfast.data.log import Log, among
from ktfast.errors import KtfastError
from ktfast.files import write_bytes
from ktfast.inference import mastery, moments, plots
from ktfast.inference.report import advice, practice, quality
from ktfast.inference.report.advice import Advice
from ktfast.inference.trained import Trained

MOST_STUDENTS, DEFAULT_STUDENTS = 100, 3  # in detail
LISTED, SKILLS_EACH = 8, 3  # in the opening lists


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _sha256(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _image(figure: Figure) -> str:
    """Text stays text, so the browser supplies the glyphs that matplotlib's font lacks."""
    drawing = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ktfast"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _percent(chance: Any) -> Any:
    """Never 0, and rounded down, so that what is under a rule's threshold is shown under it."""
    return np.maximum(np.floor(chance * 100), 1)


def _whole(values: pd.Series) -> list[int | None]:
    """None where unknown."""
    return values.astype("Int64").to_numpy(object, na_value=None).tolist()


def _for_script(found: Advice) -> dict[str, Any]:
    """Tables by column. Pairs follow the students, and name a skill by its row."""

    def columns(table: pd.DataFrame, *names: str) -> dict[str, list]:
        table = table.assign(chance=_percent(table["probability"]))
        return {name: _whole(table[name]) for name in ("chance", *names)}

    students, skills, pairs = found.students, found.skills, found.pairs
    pairs = pairs.iloc[np.argsort(students.index.get_indexer(pairs["student"]), kind="stable")]
    pairs = pairs.assign(
        skill=skills.index.get_indexer(pairs["skill"]),
        before=_percent(pairs["before"]),
        standing=np.select(
            [pairs["needs_help"], ~pairs["judged"], pairs["mastered"]], [0, 2, 3], 1
        ),
    )
    students = students.assign(change=(students["change"] * 100).round())
    totals = "needs_help", "mastered", "practised"
    return {
        "outcomesKept": practice.OUTCOMES_KEPT,
        "students": {"name": students["name"].tolist()}
        | columns(students, *totals, "answers", "right", "latest", "change", "days"),
        "skills": {"name": skills["name"].tolist()} | columns(skills, *totals, "revisit"),
        "pairs": columns(
            pairs, "skill", "standing", "before", "answers", "right", "outcomes", "days"
        ),
    }


def _to_help(found: Advice) -> list[dict[str, Any]]:
    """The first students who need help, each with their weakest such skills."""
    students = found.students[found.students["needs_help"] > 0][:LISTED]
    weak = found.pairs[found.pairs["needs_help"] & found.pairs["student"].isin(students.index)]
    weak = weak.assign(name=found.skills["name"].loc[weak["skill"]].to_numpy())
    return [
        student | {"skills": weak[weak["student"] == position][:SKILLS_EACH].to_dict("records")}
        for position, student in students.to_dict("index").items()
    ]


def _chosen(students: Sequence[str], whole: Log, log: Log, at: Any) -> NDArray:
    """Their positions in `log`, which is `whole` until `at`."""
    names = whole.students[mastery.positions_of(students, whole.students, "student")]
    if len(names) > MOST_STUDENTS:
        raise KtfastError(
            f"a report shows at most {MOST_STUDENTS} students in detail; got {len(names)}"
        )
    positions = log.students.get_indexer(names)
    if (positions < 0).any():
        raise KtfastError(f"the student {names[positions < 0][0]!r} had given no answer by {at!r}")
    return positions


def _in_detail(tracer: Trained, log: Log, found: Advice, position: int) -> dict[str, Any]:
    name, own = log.students[position], log.take([position])
    detail = {"name": name, "row": found.students.index.get_loc(position)}
    if found.students.at[position, "practised"]:
        detail["progress"] = _image(plots.student_progress(tracer, own, name))
    if tracer.model.has_memory:
        detail["memory"] = _image(plots.latent_abilities(tracer, own, name))
    return detail


def _about_model(tracer: Trained, log: Log) -> dict[str, Any]:
    probability = tracer.probabilities(log)
    scores = tracer.score(log, probability)
    predictions = pd.DataFrame({"correct": log.correct, "probability": probability})
    return {
        "name": tracer.settings.model,
        "figures": quality.figures(scores),
        "notes": quality.notes(tracer, log, scores),
        "training": _image(plots.learning_curves(tracer)),
        "roc": _image(plots.roc(predictions)),
        "calibration": _image(plots.calibration(predictions)),
        "hardest": _image(plots.hardest(tracer)),
    }


def _date(log: Log, moment: float) -> str | None:
    if np.isnan(moment) or not log.has_dates:
        return None
    return str(np.datetime64(int(moment // 60), "m")).replace("T", " ") + " UTC"


def _render(**content: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        sha256=_sha256, percent=lambda chance: f"{_percent(chance):.0f}%", commas="{:,.0f}".format
    )
    return environment.from_string(_source("page.html")).render(
        style=_source("style.css"), script=_source("script.js"), **content
    )


def write(
    tracer: Trained, log: Log, path: Path, students: Sequence[str] | None = None, at: Any = None
) -> None:
    """All but the part about the model is of the answers given by `at`, as in `mastery`."""
    given, moment = moments.until(tracer, log, at)
    chosen = None if students is None else _chosen(students, log, given, at)
    found = advice.advise(tracer, given, moment)
    if chosen is None:
        chosen = found.students.index[:DEFAULT_STUDENTS].to_numpy()
    vocabulary, skills = tracer.vocabulary, given.skills()
    by_item, unseen = vocabulary.by_item, skills[~among(skills, vocabulary.skills)]
    page = _render(
        word=advice.word_for_skill(tracer),
        date=_date(given, moment),
        has_clock=not np.isnan(moment),
        allows_for_time="time" in vocabulary.measures,
        answers=len(given),
        found=found,
        rules=advice,
        mastery=mastery,
        latest_answers=practice.LATEST_ANSWERS,
        to_help=_to_help(found),
        to_revisit=found.skills[found.skills["revisit"]][:LISTED].to_dict("records"),
        unseen_answers=vocabulary.unseen(given)[0 if by_item else 1].sum(),
        unseen_skills=[] if by_item else advice.labels(tracer, unseen).tolist(),
        details=[_in_detail(tracer, given, found, position) for position in chosen],
        heat_map=_image(plots.class_mastery(tracer, log, at=at)),
        model=_about_model(tracer, log),
        data=_for_script(found),
    )
    write_bytes(path, page.encode())
