"""One HTML page, with its plots inside it and no scripts."""

import base64
import io
import warnings
from collections.abc import Sequence
from html import escape
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ktfast.data.log import Log
from ktfast.errors import KtfastError
from ktfast.files import write_bytes
from ktfast.inference import mastery, plots
from ktfast.inference.trained import Trained
from ktfast.models.settings import protocol_notice

MOST_STUDENTS = 100
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>ktfast report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
  max-width: 900px; margin: 2rem auto; padding: 0 1rem }
h2 { border-top: 1px solid #d8dde4; padding-top: 1rem; margin: 2rem 0 0 }
h3, p { overflow-wrap: anywhere }
img { max-width: 100% }
dl { display: flex; flex-wrap: wrap; gap: .5rem 2rem }
dt, p { color: #556070 }
dd { margin: 0; font-size: 1.4rem; font-weight: 600 }
</style>
"""


def _image(figure: Figure, description: str) -> str:
    """Text stays text, so the browser supplies the glyphs that matplotlib's font lacks."""
    drawing = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ktfast"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    content = base64.b64encode(drawing.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{content}">'


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _summary(tracer: Trained, log: Log, probability: np.ndarray) -> list[str]:
    scores = tracer.score(log, probability)
    figures = {"students": f"{len(log.students):,}", "answers": f"{len(log):,}"}
    for name, label in {
        "auc": "AUC",
        "accuracy": "accuracy",
        "loss": "loss",
        "ece": "calibration error",
    }.items():
        figures[label] = "undefined" if scores[name] is None else f"{scores[name]:.3f}"
    notes = [*log.notes, protocol_notice(log.protocol, tracer.settings)]
    notes += [
        f"{count:,} answers have {kind}s that training did not see"
        for kind in ("item", "skill")
        if (count := scores[f"unseen_{kind}s"])
    ]
    if log.digest == tracer.record["data"]["hash"]:
        held_out = tracer.record["metrics"]["auc"]
        notes.append(
            "the model was trained on this log, so these scores flatter it"
            + (f"; on the validation students its AUC was {held_out:.3f}" if held_out else "")
        )
    elif count := scores["training_students"]:
        notes.append(f"{count:,} of these students were in the training data")
    return [
        "<dl>"
        + "".join(
            f"<div>{_text('dt', name)}{_text('dd', value)}</div>" for name, value in figures.items()
        )
        + "</dl>",
        *(_text("p", f"{note[0].upper()}{note[1:].rstrip('.')}.") for note in notes if note),
    ]


def write(tracer: Trained, log: Log, path: Path, students: Sequence[str] | None) -> None:
    chosen = (
        np.argsort(-log.lengths, kind="stable")[:3]
        if students is None
        else mastery.positions_of(students, log.students, "student")
    )
    if len(chosen) > MOST_STUDENTS:
        raise KtfastError(
            f"a report shows at most {MOST_STUDENTS} students in detail; got {len(chosen)}"
        )
    predictions = pd.DataFrame({"correct": log.correct, "probability": tracer.probabilities(log)})
    parts = [
        _text("h1", f"Knowledge tracing with {tracer.settings.model}"),
        *_summary(tracer, log, predictions["probability"].to_numpy()),
        _text("h2", "Training"),
        _image(plots.learning_curves(tracer), "Loss and validation AUC by epoch"),
        _text("h2", "Predictions on this log"),
        _image(plots.roc(predictions), "ROC curve")
        + _image(plots.calibration(predictions), "Calibration curve"),
        _text("h2", "Difficulty"),
        _image(plots.hardest(tracer), "The hardest items and skills"),
        _text("h2", "Class mastery"),
        _text(
            "p",
            "The students with most answers, on the skills they practised most, after their last "
            "answer.",
        ),
        _image(plots.class_mastery(tracer, log), "Heat map of mastery by student and skill"),
        _text("h2", "Students"),
        _text(
            "p",
            "Each student's first answers, with their ability on the skills they practised most.",
        ),
    ]
    for name in log.students[chosen]:
        parts += [
            _text("h3", name),
            _image(plots.student_abilities(tracer, log, name), f"Abilities of {name}"),
        ]
        if tracer.model.has_memory:
            parts.append(
                _image(plots.latent_abilities(tracer, log, name), f"Latent abilities of {name}")
            )
    write_bytes(path, (_HEAD + "\n".join(parts) + "\n</html>\n").encode())
