"""Elo, Best-LR, SAKT and simpleKT, against plain versions of the same maths."""

from collections import defaultdict
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import scaled_dot_product_attention

import ktfast
from ktfast.models import best_lr

HOUR = 3600


def fit(frame, model, **settings):
    """On all of `frame`."""
    validation = frame[:24].assign(student="x")
    return ktfast.fit(frame, model, validation=validation, progress=False, **settings)


def test_elo_follows_a_hand_calculation():
    frame = pd.DataFrame({"student": "s", "skill": "k", "item": ["a", "b"], "correct": [1, 0]})
    tracer = fit(frame, "elo", gain=1, settling=0.25)
    # A right answer at even odds moves the student's two ratings and the question's three by a
    # half. Item b is new, so its step is 1 where the others' is 0.8.
    surprise = expit(1 + 1)
    common = 2 * (-0.5 + 0.8 * surprise)
    first = expit(0 - (common - 0.5))
    second = expit(2 * (1 - first) - (common + surprise))
    np.testing.assert_allclose(tracer.probabilities(frame), [first, second], atol=1e-6)


@pytest.mark.parametrize(("bundles", "window"), [([0, 0, 1], 0), ([0, 1, 2], 1)])
def test_elo_rates_an_item_without_its_bundle_or_earlier_windows(bundles, window):
    frame = pd.DataFrame({"student": "s", "skill": "k", "item": [*"abc"], "correct": [1, 1, 0]})
    tracer = fit(frame.assign(bundle=bundles), "elo", gain=1, settling=0, window=window)
    expected = []
    for order in permutations(range(3)) if window else [(0, 1)]:  # windows are shuffled
        common, own = 0, {}
        for row in order:
            own[row] = expit(0 - common) - frame["correct"][row]  # against an ability of 0
            common += 2 * own[row]
        expected.append(pytest.approx([own[0], own[1]]))
    assert tracer.model.item_own[1:3, 0].tolist() in expected


def test_elo_keeps_a_rating_for_each_skill(answers):
    tracer = fit(answers, "elo", gain=0.5, settling=0.1)
    difficulty = tracer.difficulty().query("kind == 'item'").set_index("item")["difficulty"]
    rating, count = defaultdict(float), defaultdict(int)
    for row in tracer.predict(answers[:24]).itertuples():
        skills = row.skill.split("~~")
        ability = rating["overall"] + np.mean([rating[each] for each in skills])
        p = expit(ability - difficulty[row.item])
        assert row.probability == pytest.approx(p, abs=1e-5)
        for each in "overall", *skills:
            rating[each] += 0.5 / (1 + 0.1 * count[each]) * (row.correct - p)
            count[each] += 1


def log_counts(rows):
    return [np.log1p(sum(row.correct == outcome for row in rows)) for outcome in (0, 1)]


def best_lr_factors(frame, recent):
    """The paper's features, by looking through each answer's past."""
    skills, items = (frame[name].str.get_dummies("~~") for name in ("skill", "item"))
    shares = skills.div(skills.sum(axis=1), axis=0).to_numpy()
    rows, table = [*frame.itertuples()], []
    for row, share, item in zip(rows, shares, items.to_numpy(), strict=True):
        past = [each for each in rows if each.student == row.student and each.bundle < row.bundle]
        pairs = [(skill, each) for each in past for skill in sorted(each.skill.split("~~"))]
        on_skills = []
        for skill in skills:
            factors = [1, *log_counts([each for own, each in pairs if own == skill])]
            latest = [each for own, each in pairs[-recent:] if own == skill]
            for hours in (1, 24, 7 * 24, 30 * 24) if "time" in frame else ():
                factors += log_counts([x for x in latest if row.time - x.time < hours * HOUR])
            on_skills.append(factors)
        weighted = share[:, None] * on_skills
        table.append([*weighted.sum(0), *weighted.ravel(), *log_counts(past), *item])
    return np.array(table)


@pytest.mark.parametrize(
    ("timed", "bundle_size", "recent"), [(False, 1, 1024), (True, 1, 1024), (True, 3, 5)]
)
def test_best_lr_is_a_logistic_regression(answers, monkeypatch, timed, bundle_size, recent):
    monkeypatch.setattr(best_lr, "RECENT", recent)
    frame = answers[:240].assign(bundle=lambda rows: (rows["order"] - 1) // bundle_size)
    frame = frame.drop(columns="order")
    if timed:  # some gaps add up to exactly a window
        hours = np.random.default_rng(0).choice([0.25, 0.5, 12, 72, 400], len(frame))
        frame["time"] = 1.7e9 + HOUR * hours.cumsum()
    factors = best_lr_factors(frame, recent)
    plain = LogisticRegression(alpha=1, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    expected = plain.fit(factors, frame["correct"]).predict_proba(factors)[:, 1]
    predicted = fit(frame, "best-lr").predict(frame)["probability"]
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def plain_block(block, x, y):
    """On one history, with PyTorch's attention. Step t + 1 asks about steps 0 to t."""
    queries = block.query(x)
    keys = queries if block.key is None else block.key(y)
    split = [
        each.unflatten(1, (block.heads, -1)).transpose(0, 1)
        for each in (queries[1:], keys[:-1], block.value(y)[:-1])
    ]
    reads = torch.zeros_like(x)
    reads[1:] = scaled_dot_product_attention(*split, is_causal=True).transpose(0, 1).flatten(1)
    x = block.norm(x + block.output(reads))
    return block.last_norm(x + block.feed_forward(x))


def plain_sakt(model, skill, item, correct):
    interactions = model.interaction.unflatten(1, (2, -1))[skill, correct]
    interactions = interactions + model.position[: len(skill)]
    return model.prediction(plain_block(model.block, model.exercise[skill], interactions))


def plain_simplekt(model, skill, item, correct):
    angles = torch.arange(len(skill))[:, None] / torch.tensor([1, 10, 100, 1000])
    position = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
    x = model.skill[skill] + model.item_difficulty[item] * model.skill_variation[skill]
    y = model.skill[skill] + model.outcome[correct]
    knowledge = x + position
    for block in model.blocks:
        knowledge = plain_block(block, knowledge, y + position)
    return model.head(torch.cat([knowledge, x], 1))


@pytest.mark.parametrize(
    ("model", "plain", "options"),
    [("sakt", plain_sakt, {}), ("simplekt", plain_simplekt, {"blocks": 2})],
)
def test_packed_attention_equals_one_run_for_each_student(answers, model, plain, options):
    lengths = [26, 2, 200, 25, 7, 40, 176]  # in several buckets, and not sorted
    frame = answers[: sum(lengths)].drop(columns="order")
    frame = frame.assign(student=np.repeat([*"abcdefg"], lengths), skill=frame["skill"].str[:6])
    tracer = fit(frame, model, epochs=1, dim=8, heads=2, **options)
    for _, own in tracer.predict(frame).groupby("student"):
        skill = tracer.vocabulary.skills.get_indexer(own["skill"]) + 1
        item = tracer.vocabulary.items.get_indexer(own["item"]) + 1
        with torch.no_grad():
            logits = plain(tracer.model.cpu(), skill, item, own["correct"].to_numpy(int, copy=True))
        np.testing.assert_allclose(own["probability"], logits[:, 0].sigmoid(), atol=1e-5)


@pytest.mark.parametrize("model", ["akt", "sakt", "simplekt"])
def test_heads_must_divide_the_width(answers, model):
    with pytest.raises(ktfast.KtfastError, match="multiple of heads; got 10 and 4"):
        fit(answers, model, dim=10, heads=4)
