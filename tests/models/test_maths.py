"""The vectorised models and the metrics, against plain versions of the same maths."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import ktfast
from ktfast.data.vocabulary import Vocabulary
from ktfast.inference import metrics
from ktfast.inference.trained import build_model
from ktfast.models import dkt, practice
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.training.schedule import plan_epoch
from ktfast.training.settings import resolve
from ktfast.training.trainer import Trainer


def whole_batch(frame):
    log = ktfast.read_log(frame)
    data = Vocabulary.of(log, True, "skill").encode(log)
    return Batch(
        data, data.offsets[:-1], data.lengths, np.zeros(len(log.students), int), torch.device("cpu")
    )


@pytest.mark.parametrize("model", ["deep-irt-di", "deep-irt-hn"])
def test_ability_and_difficulty_give_the_prediction_exactly(model, answers):
    tracer = ktfast.fit(answers, model, epochs=1, depth=3, progress=False)
    own = answers[answers["student"] == "student1"]
    ability = tracer.mastery(own, after_each=True).set_index(["answer", "skill"])["ability"]
    difficulty = tracer.difficulty().query("kind == 'item'").set_index("item")["difficulty"]
    rows = tracer.predict(own)[1:].query("not skill.str.contains('~~')")
    logits = [3 * ability[row.Index, row.skill] - difficulty[row.item] for row in rows.itertuples()]
    np.testing.assert_allclose(torch.tensor(logits).sigmoid(), rows["probability"], atol=1e-6)
    assert len(rows) > 10 and ability.abs().max() <= 1


def test_bkt_is_the_hidden_markov_model(answers):
    frame = answers.assign(skill="only")
    tracer = ktfast.fit(frame, "bkt", epochs=1, progress=False)
    known, learn, guess, slip = (tracer.model.typical + tracer.model.skill[1]).sigmoid().tolist()
    for row in tracer.predict(frame[:24]).itertuples():
        p = known * (1 - slip) + (1 - known) * guess
        assert row.probability == pytest.approx(p, abs=1e-5)
        known = known * (1 - slip) / p if row.correct else known * slip / (1 - p)
        known += (1 - known) * learn


def test_the_irt_filter_follows_the_exact_posterior(answers):
    tracer = ktfast.fit(answers, "irt", epochs=0, progress=False)  # discrimination 1, difficulty 0
    grid = np.linspace(-8, 8, 2001)
    belief, curve = np.exp(-(grid**2) / 2), 1 / (1 + np.exp(-grid))
    for row in tracer.predict(answers[:24]).itertuples():
        assert row.probability == pytest.approx(np.average(curve, weights=belief), abs=0.02)
        belief = belief * (curve if row.correct else 1 - curve)


@pytest.mark.parametrize("bundle_size", [1, 3])
def test_pfa_is_a_logistic_regression_on_counts_from_before_the_bundle(answers, bundle_size):
    frame = answers.assign(skill="only", bundle=(answers["order"] - 1) // bundle_size)
    tracer = ktfast.fit(frame, "pfa", validation=frame[:24].assign(student="x"), progress=False)
    outcomes = pd.get_dummies(frame["correct"], dtype=int)
    counts = outcomes.groupby(frame["student"]).cumsum() - outcomes
    before = counts.groupby([frame["student"], frame["bundle"]]).transform("first")
    factors = np.tile(np.column_stack([np.ones(len(frame)), np.log1p(before)]), 2)
    plain = LogisticRegression(alpha=3, fit_intercept=False, tol=1e-8).fit(
        factors, frame["correct"]
    )
    np.testing.assert_allclose(
        tracer.predict(frame)["probability"], plain.predict_proba(factors)[:, 1], atol=1e-4
    )


def test_pfa_goes_on_from_its_weights(answers):
    first = ktfast.fit(answers, "pfa", progress=False)
    later = ktfast.fit(answers[answers["skill"] == "skill1"], start=first, progress=False)
    torch.testing.assert_close(later.model.skill[2:], first.model.skill[2:])
    assert first.model.skill[2:].abs().min() > 0 and not later.model.skill.equal(first.model.skill)


def test_without_items_a_question_is_its_set_of_skills(answers):
    tracer = ktfast.fit(answers.drop(columns="item"), epochs=1, dim=4, progress=False)
    skills = ["skill1~~skill3", "skill2", "skill1~~skill3", "skill3~~skill1"]
    log = tracer.read(pd.DataFrame({"student": "s", "skill": skills, "correct": [1, 0, 0, 1]}))
    data, model = tracer.vocabulary.encode(log), tracer.model
    batch = Batch(data, data.offsets[:-1], data.lengths, np.zeros(1, int), model.device)
    context, _, _ = model.describe(batch, model.initial_state())
    assert context[:, model.context.names.index("repeat")].tolist() == [0, 0, 0, 1]


def test_a_large_set_of_skills_does_not_widen_the_others(answers):
    many = "~~".join(f"s{i}" for i in range(1000))
    batch = whole_batch(answers.assign(skill=answers["skill"].mask(answers.index == 0, many)))
    others = answers["skill"][1:].str.count("~~").sum() + len(answers) - 1
    assert len(batch.skills.members) == others + 1000
    table = torch.randn(1005, 3)
    means = batch.per_skills(table)
    for row in 0, 1, 2:
        own = batch.skills.members[batch.skills.owners == row]
        torch.testing.assert_close(means[row], table[own].mean(0))


@pytest.mark.parametrize("kind", [dkt.Dkt, dkt.DktForget])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # fused, and as on a GPU
def test_the_packed_lstm_equals_one_run_for_each_student(answers, kind, dtype):
    batch = whole_batch(answers.iloc[np.r_[0:3, 24:31, 48:49, 72:79]])
    model = kind(Sizes(5, 1), hidden=5, dim=3).to(dtype)
    further = [torch.randn(len(batch), len(model.forget), dtype=dtype)] if model.tally else []
    inputs = torch.cat([batch.per_outcome(model.skill_value), *further], 1)
    start = {name: torch.randn(4, 5, dtype=dtype) for name in ("hidden", "cell")}
    before, *last = model.recur(batch, further, start)
    for i, rows in enumerate(torch.arange(len(batch)).split(batch.lengths.tolist())):
        first = start["hidden"][[i]], start["cell"][[i]]
        outputs, expected = model.lstm(inputs[rows], first)
        torch.testing.assert_close(before[rows], torch.cat([first[0], outputs[:-1]]))
        torch.testing.assert_close([each[[i]] for each in last], expected)


@pytest.mark.parametrize(("measures", "unit"), [(("time",), 10), ((), 1)])
def test_gaps_are_in_seconds_or_else_in_answers(measures, unit):
    frame = pd.DataFrame(
        {
            "student": "s",
            "skill": list("abaab"),
            "correct": [1, 0, 0, 1, 1],
            "time": [0, 10, 20, 30, 40],
        }
    )
    tally = practice.Tally(Sizes(3, 1, measures))
    pairs = practice.Practice(whole_batch(frame))
    past, _ = tally(pairs, tally.initial_state())
    order = np.argsort(pairs.row)
    np.testing.assert_array_equal(
        past.since_skill[order], np.array([np.nan, np.nan, 2, 1, 3]) * unit
    )
    np.testing.assert_array_equal(past.since_answer, np.array([np.nan, 1, 1, 1, 1]) * unit)
    assert past.outcomes[order].tolist() == [[0, 0], [0, 0], [0, 1], [1, 1], [1, 0]]


@pytest.mark.parametrize("window", [0, 7])
def test_an_epoch_takes_each_answer_once_and_in_order(answers, window):
    data = whole_batch(answers.sample(900, random_state=0)).data
    seen, reached = np.zeros(900, int), {}
    for step in plan_epoch(data, 8, 4, window, np.random.default_rng(0)):
        for lane, start, length, position, fresh in zip(*step, strict=True):
            assert (
                fresh == (position == 0)
                and position + length <= (window or 24)
                and (fresh or reached[lane] == start)
            )
            seen[start : start + length] += 1
            reached[lane] = start + length
    assert (seen == 1).all()


def test_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    p = random.integers(1, 20, 500) / 20
    y = (random.random(500) < p).astype(np.int8)
    scores = metrics.score(y, p)
    expected = (
        sk.roc_auc_score(y, p),
        sk.accuracy_score(y, p >= 0.5),
        sk.log_loss(y, p),
        sk.r2_score(y, p),
    )
    assert [scores[name] for name in ("auc", "accuracy", "loss", "r2")] == pytest.approx(expected)
    assert metrics.score(np.array([1, 1, 0, 0]), np.array([0.75, 0.75, 0.75, 0.15]))[
        "ece"
    ] == pytest.approx(0.1)
    assert metrics.score(np.ones(3), p[:3])["auc"] is None


def test_the_paired_interval_separates_only_real_differences():
    random = np.random.default_rng(0)
    truth = random.random(4000)
    y, lengths = (random.random(4000) < truth).astype(np.int8), np.full(200, 20)
    noisy, other = (truth + random.normal(0, 0.3, 4000) for _ in range(2))
    difference, low, high = metrics.paired_interval([(lengths, y, truth, noisy)], 200)
    assert 0 < low < difference < high
    plain = []
    for drawn in random.integers(200, size=(300, 200)):
        weights = np.bincount(drawn, minlength=200).repeat(20)
        plain.append(
            np.subtract(*(sk.roc_auc_score(y, p, sample_weight=weights) for p in (truth, noisy)))
        )
    assert [low, high] == pytest.approx(np.percentile(plain, [2.5, 97.5]), abs=0.004)
    _, low, high = metrics.paired_interval([(lengths, y, noisy, other)], 200)
    assert low < 0 < high


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    gaps = np.random.default_rng(0).normal(0.3, 2, 400)
    reach = 1.96 * gaps.std() / 20
    expected = gaps.mean() + np.array([0, -reach, reach])
    assert metrics.mean_interval(gaps) == pytest.approx(expected, abs=reach / 8)


def test_presets_follow_the_paper():
    def chosen(preset, has_items, **more):
        options = resolve("deep-irt-hn", "paper", has_items, {"preset": preset} | more).options
        return [options[name] for name in ("delta1", "delta2", "rounds", "lags")]

    assert chosen("assist2009", True) == [1.5, 1.5, 6, 1]
    assert chosen("assist2009", True, items=False) == [1.5, 1.5, 3, 1]
    assert chosen("statics2011", False, rounds=4) == [1.0, 1.7, 4, 0]
    paper = resolve("deep-irt-hn", "paper", True, {"preset": "junyi"})
    assert (paper.options["slots"], paper.options["dim"], paper.learning_rate) == (50, 100, 0.003)
    small = {"preset": "junyi", "slots": 20, "dim": 50, "learning_rate": 0.005}
    without_preset = {"delta1": 1.0, "delta2": 1.0, "lags": 1}
    assert resolve("deep-irt-hn", "paper", True, small) == resolve(
        "deep-irt-hn", "paper", True, without_preset
    )


def test_unused_weights_become_zero_and_not_denormal(answers):
    """Without a clock, the weights of the longest gaps get no gradient but the penalty's."""
    settings = resolve("dkt-forget", "default", False, {"hidden": 2, "dim": 2, "chunk": 1})
    log = ktfast.read_log(answers[["student", "skill", "correct"]]).take(np.arange(4))
    vocabulary = Vocabulary.of(log, False, "skill")
    model, data = build_model(settings, vocabulary), vocabulary.encode(log)
    trainer = Trainer(model, settings, data, data)
    with torch.no_grad():
        model.forget.fill_(1e-33)
    while trainer.steps < 300:
        trainer.train_epoch(1)
    sizes = model.forget.detach().abs()
    assert sizes.min() == 0 and sizes[sizes > 0].min() >= torch.finfo().tiny
