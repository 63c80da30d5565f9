"""The default model's features, its records, and small logs."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ktfast
from ktfast.inference import metrics
from ktfast.models.batch import Batch
from ktfast.models.plus import logistic

PLAIN = runpy.run_path(Path(__file__).with_name("plain_features.py"))


def practice(students, length, seed=0):
    """Few items, which recur and repeat, over several sittings."""
    random, count = np.random.default_rng(seed), students * length
    item = random.integers(6, size=count)
    item = np.where(random.random(count) < 0.3, np.roll(item, 1), item)
    return pd.DataFrame(
        {
            "student": np.arange(count) // length,
            "item": item,
            "skill": np.array(["a", "a", "b", "a~~b", "c", "b~~c"])[item],
            "correct": random.random(count) < 0.3 + item / 10,
            "time": 1.7e9 + random.choice([3, 40, 700, 5000, 300_000], count).cumsum(),
            "response_time": random.exponential(20, count),
            "hints": random.integers(3, size=count),
        }
    )


@pytest.mark.parametrize("dropped", [[], ["time", "response_time"], ["item", "hints"]])
def test_each_named_feature_is_what_the_whole_history_gives(dropped):
    frame = practice(12, 30).drop(columns=dropped)
    tracer = ktfast.fit(frame, epochs=0, progress=False)
    model, data = tracer.model, tracer.vocabulary.encode(tracer.read(frame[:30]))
    batch = Batch(data, np.array([0]), np.array([30]), np.array([0]), model.device)
    found = {}
    for context in model.context, model.standing.context:
        before, own, _ = context.walk(
            batch, model.statistics_of(batch, False), model.initial_state()
        )
        found |= dict(
            zip(context.names + context.evidence_names, np.hstack([before, own]).T, strict=True)
        )
    assert len(set(model.context.names)) == len(model.context.names) > 45

    past = []
    for row, values in enumerate(frame[:30].to_dict("records")):
        skills = tuple(batch.skills.members[batch.skills.owners == row].tolist())
        easiness, answers, slope = model.of_items[batch.item[row]].tolist()
        answer = PLAIN["Answer"](
            row,
            values.get("time", row),
            int(batch.item[row]),
            skills,
            int(values["correct"]),
            {name: values[name] for name in model.context.measures},
            model.of_skills[list(skills), 0].mean().item(),
            easiness,
            answers,
            1 + slope,
        )
        plain = PLAIN["features"](past, answer, "time" in values)
        for name, column in found.items():
            assert column[row] == pytest.approx(float(plain[name]), abs=1e-4), (name, row)
        past.append(answer)


@pytest.mark.parametrize("model", ["deep-irt-plus", "pfa", "bkt", "tirt", "elo"])
def test_a_state_holds_only_what_was_practised_and_no_two_skills_share(model):
    rows = np.arange(8300)
    frame = pd.DataFrame({"student": rows // 100, "skill": rows, "correct": rows % 3 > 0})
    small = {"dim": 4} if model == "deep-irt-plus" else {}
    held_out = frame[:50].assign(student="x")
    tracer = ktfast.fit(frame, model, validation=held_out, epochs=0, progress=False, **small)
    names = tracer.vocabulary.skills
    first, second = tracer.student(), tracer.student()
    for student, practised in (first, names[3]), (second, names[6]):
        for _ in range(3):
            student.update(skill=practised, correct=True)
    far = names[3 + 8192]
    assert first.predict(skill=far) == pytest.approx(second.predict(skill=far), abs=1e-3)
    assert len(first.to_bytes()) < 500


def test_it_learns_from_the_students_own_past_on_the_item():
    """Each student knows some items and not others, which nothing else gives away."""
    random, rows = np.random.default_rng(0), np.arange(6000)
    student, item = rows // 60, random.integers(15, size=6000)
    knows = random.random((100, 15)) < 0.5
    correct = knows[student, item] ^ (random.random(6000) < 0.1)
    frame = pd.DataFrame({"student": student, "item": item, "skill": "all", "correct": correct})
    aucs = [
        ktfast.fit(frame, epochs=1, history=history, progress=False).record["metrics"]["auc"]
        for history in (True, False)
    ]
    assert aucs[0] > 0.8 and aucs[1] < 0.65


@pytest.mark.parametrize("students", [5, 20, 50])
def test_a_small_log_does_no_worse_than_smoothed_item_means(students):
    answers = ktfast.simulate(students + 100, 40, skills=3).answers[
        ["student", "item", "skill", "correct"]
    ]
    known, new = answers[: 40 * students], answers[40 * students :]
    predicted = ktfast.fit(known, progress=False).predict(new)["probability"].to_numpy()
    seen = known.groupby("item")["correct"]
    means = (seen.sum() + 5 * known["correct"].mean()) / (seen.size() + 5)
    ours, theirs = (
        metrics.score(new["correct"].to_numpy(), each)["loss"]
        for each in (predicted, means[new["item"]].to_numpy())
    )
    assert ours < theirs


def test_a_tiny_log_does_not_make_it_overconfident():
    """Each item comes once, so there is little to learn and much to memorise."""
    random, rows = np.random.default_rng(0), np.arange(4400)
    ability = random.normal(size=220)[rows // 20]
    frame = pd.DataFrame(
        {"student": rows // 20, "item": rows, "skill": random.integers(30, size=4400)}
    ).assign(correct=random.logistic(size=4400) < ability)
    for seed in range(3):
        tracer = ktfast.fit(frame[:400], epochs=14, patience=14, seed=seed, progress=False)
        assert tracer.evaluate(frame[400:])["loss"] < np.log(2)


def test_no_probability_is_exactly_0_or_1(answers):
    tracer = ktfast.fit(answers, epochs=0, progress=False)
    for bias in -200, 200:
        tracer.model.output.bias.fill_(bias)
        tracer.model.bounds = None
        student = tracer.student()
        found = [
            student.predict("item1"),
            *student.rank()["probability"],
            *tracer.probabilities(answers),
        ]
        assert min(found) > 0 and max(found) < 1 and abs(found[0] - (bias > 0)) < 1e-6


def test_the_regression_matches_scikit_learn_and_keeps_its_bounds():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(500, 3)).astype(np.float32)
    correct = (random.logistic(size=500) < inputs @ [1, -1, 2]).astype(np.float32)
    for least, columns in (-np.inf, [0, 1, 2]), (0, [0, 2]):
        expected = np.zeros(3)
        plain = LogisticRegression(alpha=2, fit_intercept=False).fit(inputs[:, columns], correct)
        expected[columns] = plain.coef_[0]
        np.testing.assert_allclose(
            logistic.fit(inputs, correct, np.zeros(3), 2, least), expected, atol=0.02
        )
