"""Features and items' vectors, from reading to online use."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import ktfast
from ktfast import KtfastError, KtfastWarning
from ktfast.arrays import expit
from ktfast.inference import metrics

QUIET = {"progress": False, "device": "cpu"}
BEFORE, AFTER = ["load", "mode", "timed"], ["confidence"]


def auc(predicted):
    return metrics.score(*(predicted[name].to_numpy() for name in ("correct", "probability")))[
        "auc"
    ]


def students(count, length, **columns):
    return pd.DataFrame({"student": np.arange(count).repeat(length)} | columns)


def with_vectors(random, count=300, length=30, items=200, width=16):
    """Students whose items' difficulty follows from their vectors, but for some noise."""
    vectors = random.normal(size=(items, width))
    slopes = random.normal(size=width)
    difficulty = 1.3 * vectors @ slopes / np.linalg.norm(slopes) + 0.3 * random.normal(size=items)
    item = np.concatenate([random.permutation(items)[:length] for _ in range(count)])
    chance = expit(random.normal(size=count).repeat(length) - difficulty[item])
    correct = random.random(len(item)) < chance
    frame = students(count, length, item=item, skill=item % 3, correct=correct)
    return frame, pd.DataFrame(vectors).rename_axis("item")


@pytest.fixture(scope="module")
def course():
    random = np.random.default_rng(0)
    frame, table = with_vectors(random, count=60, length=15, items=30, width=4)
    size = len(frame)
    return frame.assign(
        load=np.where(random.random(size) < 0.2, np.nan, random.normal(50, 10, size)),
        mode=random.choice(np.array(["quiz", "exam", None]), size),
        timed=random.random(size) < 0.5,
        confidence=random.random(size),
    ), table


@pytest.fixture(scope="module")
def trained(course):
    """It has vectors for items up to 27, and has seen those up to 24."""
    frame, table = course
    log = ktfast.read_log(
        frame[frame["item"] < 25], features=BEFORE, after_features=AFTER, item_features=table[:28]
    )
    return ktfast.fit(log, epochs=2, dim=16, **QUIET)


@pytest.mark.parametrize("skill", ["skill", ""])
def test_vectors_recover_half_of_the_auc_lost_on_unseen_items(skill):
    frame, table = with_vectors(np.random.default_rng(1))
    tested, new = frame["student"] >= 200, frame["item"] >= 150

    def on_new_items(training, **options):
        tracer = ktfast.fit(ktfast.read_log(training, skill=skill, **options), epochs=5, **QUIET)
        return auc(tracer.predict(frame[tested])[new[tested]])

    seen = on_new_items(frame[~tested])
    unseen = on_new_items(frame[~tested & ~new])
    helped = on_new_items(frame[~tested & ~new], item_features=table)
    assert seen - unseen > 0.05
    assert helped - unseen >= (seen - unseen) / 2


def test_an_after_feature_equal_to_the_label_leaves_coin_flips_at_a_half():
    random = np.random.default_rng(2)
    flips = random.integers(2, size=8000)
    frame = students(200, 40, item=random.integers(50, size=8000), correct=flips)
    frame = frame.assign(copy=flips, word=np.where(flips, "up", "down"), bundle=frame.index // 2)
    for bundle in "", "bundle":
        log = ktfast.read_log(frame, after_features=["copy", "word"], bundle=bundle)
        tracer = ktfast.fit(log.take(np.arange(100)), epochs=2, dim=16, **QUIET)
        score = tracer.evaluate(log.take(np.arange(100, 200)))["auc"]
        assert score == pytest.approx(0.5, abs=0.03)
    with pytest.raises(KtfastError, match="gives outcomes away"):
        ktfast.read_log(frame, features=["copy"])


@pytest.mark.parametrize("kind", ["features", "after_features"])
def test_the_default_model_learns_from_a_feature(kind):
    random = np.random.default_rng(3)
    signal = random.normal(size=6000)
    bearing = signal if kind == "features" else np.roll(signal, 1)  # on the next answer
    correct = random.random(6000) < expit(2 * bearing)
    frame = students(200, 30, item=np.arange(6000) % 30, correct=correct, x=1e3 + signal)
    tracer = ktfast.fit(ktfast.read_log(frame, **{kind: ["x"]}), epochs=6, dim=32, **QUIET)
    assert tracer.record["metrics"]["auc"] > 0.75


def test_scales_come_from_the_training_students(course):
    frame, table = course
    held_out = frame["student"] >= 40
    log = ktfast.read_log(
        frame[~held_out & (frame["item"] < 20)], features=BEFORE, item_features=table
    )
    other = frame[held_out].assign(load=1e6, mode="new")
    coding = ktfast.fit(log, validation=other, epochs=0, dim=8, **QUIET).vocabulary.coding
    load, mode, _ = coding.features
    assert load.mean == pytest.approx(np.nanmean(log.measures["load"]))
    assert sorted(mode.levels) == ["exam", "quiz"]
    np.testing.assert_allclose(coding.mean, table[:20].mean(), atol=1e-6)


def test_online_equals_batch_with_a_later_table_and_after_saving(course, trained, tmp_path):
    frame, table = course
    trained.save(tmp_path)
    loaded = ktfast.load(tmp_path, "cpu")
    history = frame[frame["student"] < 4].assign(student=0)
    history.loc[::7, "mode"] = "unheard of"
    assert (history["item"] >= 28).any()
    saved_alone = loaded.predict(history)["probability"]
    np.testing.assert_array_equal(saved_alone, trained.predict(history)["probability"])
    expected = loaded.predict(history, item_features=table[26:])["probability"]
    assert np.abs(expected - saved_alone).max() > 0.01

    served = loaded.with_options(item_features=table[26:])
    np.testing.assert_allclose(served.predict(loaded.read(history))["probability"], expected)
    student = served.student()
    for row, probability in zip(history.to_dict("records"), expected, strict=True):
        question, before = (row["item"], row["skill"]), {name: row[name] for name in BEFORE}
        ranked = student.rank([question], features=before)["probability"][0]
        assert ranked == pytest.approx(probability, abs=1e-5)
        assert student.predict(*question, features=before) == pytest.approx(probability, abs=1e-5)
        told = before | {"confidence": row["confidence"]}
        student.update(*question, correct=row["correct"], features=told)


def test_features_that_are_wrong_or_absent(course, trained):
    frame, table = course
    student = trained.student()
    with pytest.raises(KtfastError, match="known only after"):
        student.predict(1, features={"confidence": 1})
    with pytest.raises(KtfastError, match="no feature 'lode'"):
        student.update(1, correct=1, features={"lode": 1})
    with pytest.raises(KtfastError, match="not a number"):
        student.update(1, correct=1, features={"load": "heavy"})
    assert student.answers == 0
    with pytest.warns(KtfastWarning, match="feature 'load'"):
        in_batch = trained.predict(frame[:1].drop(columns=BEFORE))["probability"][0]
    with pytest.warns(KtfastWarning, match="'load' was not given"):
        assert student.predict(frame["item"][0], frame["skill"][0]) == pytest.approx(in_batch)
    with pytest.warns(KtfastWarning, match="without the feature 'extra'"):
        trained.predict(frame[:1].assign(extra=1), features="extra")
    with pytest.raises(KtfastError, match="would leak"):
        trained.evaluate(frame, after_features=["load"])
    with pytest.raises(KtfastError, match="another vector"):
        trained.evaluate(frame, item_features=table + 1)
    with pytest.raises(KtfastError, match="4 columns and this table has 3"):
        trained.evaluate(frame, item_features=table.iloc[:, :3])


def test_training_goes_on_with_the_same_scales_and_new_items(course, trained):
    frame, table = course
    more = ktfast.fit(
        trained.read(frame, item_features=table[28:]), start=trained, epochs=1, **QUIET
    )
    before, after = trained.vocabulary.coding, more.vocabulary.coding
    assert (after.features, after.mean) == (before.features, before.mean)
    assert (len(before.vectors.items), len(after.vectors.items)) == (28, 30)
    with pytest.raises(KtfastError, match="without the feature 'extra'"):
        ktfast.fit(trained.read(frame.assign(extra=1), features="extra"), start=trained, **QUIET)


class Linear(ktfast.Model):
    def __init__(self, sizes, peeks: bool = False):
        super().__init__()
        self.peeks = peeks
        width = sizes.features + sizes.item_features + sizes.after_features * peeks
        self.layer = torch.nn.Linear(width, 1)

    def forward(self, batch, state):
        inputs = [batch.features, batch.item_features, *[batch.after_features] * self.peeks]
        return self.layer(torch.cat(inputs, 1))[:, 0], state


def test_check_model_catches_a_peek_at_an_after_feature():
    ktfast.check_model(Linear)
    ktfast.check_model("deep-irt-plus", dim=8)
    with pytest.raises(AssertionError, match="sees an answer before it is given"):
        ktfast.check_model(Linear, peeks=True)


@pytest.mark.parametrize("skill", ["skill", ""])
def test_mastery_and_difficulty_see_the_items_vectors(course, skill):
    frame, table = course
    log = ktfast.read_log(frame, skill=skill, features=BEFORE, item_features=table)
    tracer = ktfast.fit(log, Linear, epochs=1, **QUIET)
    items = tracer.difficulty().query("kind == 'item'")
    alone = [tracer.student().predict(item) for item in items["item"]]
    np.testing.assert_allclose(expit(-items["difficulty"].to_numpy()), alone, atol=1e-6)
    assert np.std(alone) > 0.01
    np.testing.assert_allclose(tracer.mastery(log)["ability"], 0, atol=1e-6)


def test_the_default_model_reports_with_features(course, trained):
    assert np.isfinite(trained.mastery(course[0][:30], after_each=True)["ability"]).all()
    assert np.isfinite(trained.difficulty()["difficulty"]).all()


def test_the_command_line(course, cli, tmp_path):
    frame, table = course
    data, vectors, model = tmp_path / "a.csv", tmp_path / "items.csv", tmp_path / "model"
    frame.to_csv(data, index=False)
    table.to_csv(vectors)
    flags = "--features=load", "--features=mode", "--after-features=confidence"
    cli("train", data, *flags, "--item-features", vectors, "--out", model, "--epochs=1")
    scores = json.loads(cli("evaluate", model, data, "--json").out)
    tracer = ktfast.load(model)
    assert [each.name for each in tracer.vocabulary.coding.features] == ["load", "mode", *AFTER]
    assert scores["auc"] == pytest.approx(tracer.evaluate(frame, item_features=table)["auc"])
    assert "load, known before" in cli("inspect", data, *flags).out
    kept = vectors.read_bytes()
    cli("predict", model, data, "--item-features", vectors, "--out", vectors, status=1)
    assert vectors.read_bytes() == kept
