"""The checks that every model must pass, for the tests of people who write their own."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ktfast.data.measures import MEASURES, VECTOR_ROW
from ktfast.data.read import read_log
from ktfast.data.simulate import simulate
from ktfast.data.vocabulary import Encoded
from ktfast.inference import devices, walking
from ktfast.inference.tracer import Tracer, load
from ktfast.models import ModelSpec
from ktfast.models.batch import Batch
from ktfast.training.fitting import fit

TOLERANCE = 1e-4  # on a probability
STUDENTS, ANSWERS, TRIED = 30, 16, 3
FEATURES, AFTER_FEATURES = ["load", "mode"], ["confidence", "mood"]


def check_model(model: ModelSpec, **settings: Any) -> None:
    """Trains the model briefly on simulated students, and checks what ktfast relies on.

    No prediction may depend on its own answer or a later one, or on another student, in training
    mode too. A history taken in pieces, or online, must give the predictions of the whole. A saved
    model must give them again. The students have times and other measures, features of both kinds
    and items with vectors; an answer's own after-features are as much out of bounds as its outcome.

    Args:
        model: A subclass of `Model`, or a model's name.
        **settings: Training settings and the model's options, as for `fit`.

    Raises:
        AssertionError: It says which promise the model breaks.

    Example:
        >>> ktfast.check_model("dkvmn", slots=4, dim=8)
    """
    answers = _answers()
    brief: dict[str, Any] = {"epochs": 1, "device": "cpu", "progress": False}
    random = np.random.default_rng(0)
    vectors = {item: random.normal(size=3) for item in answers["item"].unique()}
    log = read_log(answers, features=FEATURES, after_features=AFTER_FEATURES, item_features=vectors)
    tracer = fit(log, model, **brief | settings)
    log = log.take(np.arange(TRIED))
    data = tracer.vocabulary.encode(log)
    for training in False, True:
        _check_no_look_ahead(tracer, data, training)
    whole = tracer.probabilities(log)
    alone = [tracer.probabilities(log.take(np.array([each]))) for each in range(TRIED)]
    _require(np.concatenate(alone), whole, "depends on which students share its batch")
    _require(_in_pieces(tracer, data), whole, "does not carry all that it needs in its state")
    online = _online(tracer, answers[answers["student"] == log.students[0]])
    _require(online, whole[:ANSWERS], "predicts otherwise online than in a batch")
    with tempfile.TemporaryDirectory() as folder:
        tracer.save(Path(folder, "model"))
        again = load(Path(folder, "model"), tracer.model.device, model=tracer.settings.kind)
    _require(again.probabilities(log), whole, "has something outside its state_dict that it needs")


def _answers() -> pd.DataFrame:
    frame = simulate(STUDENTS, ANSWERS, skills=3).answers[["student", "item", "skill", "correct"]]
    random = np.random.default_rng(0)
    return frame.assign(
        time=1.7e9 + random.integers(1, 5000, len(frame)).cumsum(),
        response_time=random.exponential(20, len(frame)),
        attempts=random.integers(1, 4, len(frame)),
        hints=random.integers(0, 3, len(frame)),
        first_action=random.integers(0, 3, len(frame)),
        load=np.where(random.random(len(frame)) < 0.1, np.nan, random.normal(size=len(frame))),
        mode=random.choice(["practice", "quiz", "exam"], len(frame)),
        confidence=np.where(random.random(len(frame)) < 0.1, np.nan, random.random(len(frame))),
        mood=random.choice(["calm", "tense"], len(frame)),
    )


def _otherwise(data: Encoded, name: str) -> NDArray:
    """Another value of the measure for each answer."""
    values = data.measures[name]
    if name == VECTOR_ROW:
        return np.roll(values, 1)
    for each in data.coding.features:
        if each.name == name and each.levels:
            return (values + 1) % len(each.levels)
    if name in MEASURES:
        return np.where(values > 0, 0, 1) if MEASURES[name].words else 2 * values + 1
    return np.where(np.isnan(values), 1, values + 1)


def _require(got: NDArray, expected: NDArray, fault: str) -> None:
    difference = np.abs(got - expected).max()
    if not difference <= TOLERANCE:
        raise AssertionError(f"the model {fault}: a probability moved by {difference:.2g}")


def _check_no_look_ahead(tracer: Tracer, data: Encoded, training: bool) -> None:
    """Changes one student's answers from some point on; what else moves has seen them."""
    model, mode = tracer.model, " in training mode" * training
    saved = {name: each.clone() for name, each in model.state_dict().items()}

    def run(data: Encoded) -> NDArray:
        batch = Batch(data, data.offsets[:-1], data.lengths, 0 * data.lengths, model.device)
        with devices.seeded(0, model.device), torch.no_grad():
            logits, _ = model.train(training)(batch, model.new_students(TRIED))
        model.eval().load_state_dict(saved)  # training mode may have moved running statistics
        if logits.shape != (len(batch),):
            raise AssertionError(f"the model gives logits {list(logits.shape)} for [{len(batch)}]")
        return logits.sigmoid().cpu().numpy()

    expected, rows = run(data), np.arange(len(data.correct))
    own = rows // ANSWERS == 1
    before = {name: each.before for name, each in MEASURES.items()} | {VECTOR_ROW: True}
    before |= {each.name: each.before for each in data.coding.features}
    for at in ANSWERS, ANSWERS + ANSWERS // 2, 2 * ANSWERS - 1:
        answered, later = own & (rows >= at), own & (rows > at)
        changed = replace(
            data,
            correct=np.where(answered, 1 - data.correct, data.correct),
            item=np.where(later, np.roll(data.item, 1), data.item),
            skill_set=np.where(later, np.roll(data.skill_set, 1), data.skill_set),
            measures={
                name: np.where(later if before[name] else answered, _otherwise(data, name), each)
                for name, each in data.measures.items()
            },
        )
        got, earlier = run(changed), own & ~later
        _require(got[earlier], expected[earlier], f"sees an answer before it is given{mode}")
        _require(got[~own], expected[~own], f"lets one student's answers reach another{mode}")


def _in_pieces(tracer: Tracer, data: Encoded) -> NDArray:
    found = np.empty(len(data.correct))
    pieces = walking.walk(tracer.model, data, np.arange(TRIED), tracer.settings.window, chunk=5)
    for _, batch, logits, *_ in pieces:
        found[batch.rows] = logits.sigmoid().cpu().numpy()
    return found


def _online(tracer: Tracer, history: pd.DataFrame) -> NDArray:
    student, found = tracer.student(), []
    for answer in history.drop(columns="student").to_dict("records"):
        before = {name: answer.pop(name) for name in FEATURES}
        after = {name: answer.pop(name) for name in AFTER_FEATURES}
        question = answer["item"], answer["skill"]
        found.append(student.predict(*question, time=answer["time"], features=before))
        student.update(**answer, features=before | after)
    return np.array(found)
