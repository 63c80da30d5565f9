"""How well the model predicts the log, and what to bear in mind about those scores."""

from typing import Any

from ktfast.data.log import Log
from ktfast.inference.trained import Trained
from ktfast.models.settings import protocol_notice

_LABELS = {"auc": "AUC", "accuracy": "accuracy", "loss": "loss", "ece": "calibration error"}


def figures(scores: dict[str, Any]) -> dict[str, str]:
    return {
        label: "undefined" if scores[name] is None else f"{scores[name]:.3f}"
        for name, label in _LABELS.items()
    }


def _trained_on_it(record: dict[str, Any]) -> str:
    part, held_out, scores = "this log", "the validation students", record["metrics"]
    if "split" in record:
        part, held_out = "this log's earlier answers", "the later ones that picked its epoch"
        if "test" in record:
            held_out, scores = "the answers after the cut", record["test"]
    note = f"the model was trained on {part}, so these scores flatter it"
    return note + (f"; on {held_out} its AUC was {scores['auc']:.3f}" if scores["auc"] else "")


def notes(tracer: Trained, log: Log, scores: dict[str, Any]) -> list[str]:
    """As sentences."""
    found = [*log.notes, protocol_notice(log.protocol, tracer.settings)]
    found += [
        f"training did not see the {kind} of {count:,} answer{'s' * (count > 1)}"
        for kind in ("item", "skill")
        if (count := scores[f"unseen_{kind}s"])
    ]
    if log.digest == tracer.record["data"]["hash"]:
        found.append(_trained_on_it(tracer.record))
    elif count := scores["training_students"]:
        found.append(f"{count:,} of these students were in the training data")
    return [f"{note[0].upper()}{note[1:].rstrip('.')}." for note in found if note]
