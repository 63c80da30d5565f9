"""What every model promises about cuts, histories and questions."""

from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast.models import MODELS, dkt_rich, model_class
from ktfast.training.settings import model_options

SMALL = {"slots": 3, "dim": 8, "hidden": 8, "key_dim": 8, "feed_forward": 8}
CUT = 1.7e9 + 80_000.5


def course():
    """The first student outlasts a window of attention, and the second answers in bundles."""
    random = np.random.default_rng(0)
    lengths = [230, 24, 20, 12, 7, 1]
    size, steps = sum(lengths), np.concatenate([*map(np.arange, lengths)])
    student = np.arange(len(lengths)).repeat(lengths)
    item = random.integers(12, size=size)
    frame = {
        "student": student,
        "item": item,
        "skill": np.array(["a", "b", "c", "a~~b"])[item % 4],
        "correct": random.integers(2, size=size),
        "time": 1.7e9 + np.concatenate([np.sort(random.choice(10**5, n, False)) for n in lengths]),
        "bundle": np.where(student == 1, steps // 4, steps),
        "response_time": random.exponential(20, size),
        "mode": random.normal(size=size),
    }
    return pd.DataFrame(frame).sample(frac=1, random_state=0)


COURSE = course()


def fit(frame, model):
    small = {name: value for name, value in SMALL.items() if name in model_options(model)}
    epochs = min(model_class(model).training_defaults.get("epochs", 2), 2)
    log = ktfast.read_log(frame, features=["mode"])
    with mock.patch.object(dkt_rich, "PRETRAINING_STEPS", 1):
        return ktfast.fit(log, model, split="time", cut=CUT, epochs=epochs, progress=False, **small)


@cache
def trained(model):
    return fit(COURSE, model)


@pytest.mark.parametrize("model", MODELS)
def test_nothing_after_the_cut_reaches_the_model(model):
    late, other = COURSE["time"] >= CUT, COURSE.copy()
    other.loc[late, "correct"] ^= 1
    other.loc[late, ["item", "mode", "response_time"]] += 100
    other.loc[late, "skill"] = "new"
    first, second = trained(model), fit(other, model)
    assert first.fingerprint == second.fingerprint  # the weights, statistics, ids and scales
    assert first.record["metrics"]["loss"] == second.record["metrics"]["loss"]
    assert first.record["test"]["loss"] != second.record["test"]["loss"]


def same(got, expected):
    assert got.index.equals(expected.index)
    np.testing.assert_allclose(got["probability"], expected["probability"], atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_history_gives_the_figures_of_the_whole_log(model):
    tracer, late = trained(model), COURSE["time"] >= 1.7e9 + 45_000
    assert set(COURSE[late].query("student == 1")["bundle"]) & set(
        COURSE[~late].query("student == 1")["bundle"]
    )
    whole = tracer.predict(COURSE)[late]
    same(tracer.predict(COURSE[late], history=COURSE[~late]), whole)
    loss = -np.log(np.where(whole["correct"], whole["probability"], 1 - whole["probability"]))
    scores = tracer.evaluate(COURSE[late], history=COURSE[~late])
    assert (scores["loss"], scores["answers"]) == (pytest.approx(loss.mean(), abs=1e-5), len(whole))


@pytest.mark.parametrize("model", MODELS)
def test_questions_are_predicted_and_change_nothing(model):
    tracer = trained(model)
    step = COURSE.groupby("student")["time"].rank() - 1
    # At the start, in a row, past a window, and at the start and in the middle of a bundle.
    places = {0: [0, 5, 6, 203, 229], 1: [4, 10], 2: [19], 5: [0]}
    asked = pd.Series(False, COURSE.index)
    for student, steps in places.items():
        asked |= (COURSE["student"] == student) & step.isin(steps)
    got = tracer.predict(COURSE.assign(correct=COURSE["correct"].mask(asked)))
    assert got["correct"].isna().equals(asked)
    same(got[~asked], tracer.predict(COURSE[~asked]))

    # Each gets what it would as an answer, in a copy of its student who has no other question.
    copies = [
        COURSE[(COURSE["student"] == row.student) & (~asked | (COURSE.index == row.Index))]
        .assign(student=f"copy{row.Index}")
        .rename(lambda label, own=row.Index: label if label == own else -1)
        for row in COURSE[asked].itertuples()
    ]
    same(got[asked], tracer.predict(pd.concat(copies)).drop(index=-1))
