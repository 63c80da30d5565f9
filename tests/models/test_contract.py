"""What every model promises. Each test rules out a fault seen in other libraries."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import ktfast
from ktfast.inference import metrics, walking
from ktfast.inference.trained import build_model
from ktfast.models import MODELS, model_class
from ktfast.models.batch import Batch
from ktfast.training import fitting
from ktfast.training.schedule import plan_epoch
from ktfast.training.settings import model_options
from ktfast.training.trainer import _Stepper

SMALL = {"slots": 6, "dim": 16, "hidden": 16, "key_dim": 16, "feed_forward": 16, "lags": 1}
IDS = ["NA", "DNA", "a_b", "a(b)", "10^n", "007", "分数", "=1+1"]


def described(students, items, seed=0):
    """Simulated multi-skill answers with every measure, where some items come round again."""
    frame = ktfast.simulate(students, items, skills=4, seed=seed).answers.drop(
        columns=["true_ability", "true_probability"]
    )
    random = np.random.default_rng(seed)
    again = frame[random.random(len(frame)) < 0.1]
    frame = (
        pd.concat([frame, again.assign(correct=1)])
        .sort_index(kind="stable")
        .reset_index(drop=True)
        .drop(columns="order")
    )
    counts = {
        name: random.integers(0, 3, len(frame)) for name in ("attempts", "hints", "first_action")
    }
    return frame.assign(
        time=1.7e9 + random.integers(1, 5000, len(frame)).cumsum(),
        response_time=random.exponential(20, len(frame)),
        **counts,
    )


DATA = described(150, 20)
FEW = DATA[DATA["student"].isin(DATA["student"].unique()[:4])]


def fit(data, model, **settings):
    small = {name: value for name, value in SMALL.items() if name in model_options(model)}
    return ktfast.fit(data, model, progress=False, **small | settings)


@cache
def trained(model):
    fits_itself = model_class(model).training_defaults.get("epochs") == 0
    return fit(DATA, model, epochs=0 if fits_itself else 3)


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in MODELS])
def model(request):
    return request.param


def long_history(length, name="long"):
    rows = DATA.iloc[np.arange(length) % len(DATA)]
    return rows.assign(student=name, time=1.7e9 + 50.0 * np.arange(length))


def test_beats_item_means(model):
    frame = ktfast.simulate(200, 40, epsilon=0.3).answers
    known, test = frame[:4800], frame[4800:]
    means = test["item"].map(known.groupby("item")["correct"].mean())
    floor = metrics.score(test["correct"].to_numpy(), means.to_numpy())["auc"]
    assert fit(known, model, epochs=4).evaluate(test)["auc"] > floor + 0.05


def test_every_parameter_gets_a_gradient(model):
    tracer = trained(model)
    network = build_model(tracer.settings, tracer.vocabulary)
    network.load_state_dict(tracer.model.state_dict())
    data = tracer.vocabulary.encode(ktfast.read_log(FEW))
    batch = Batch(data, data.offsets[:-1], data.lengths, np.zeros(4, int), network.device)
    network.eval()(batch, network.new_students(4))[0].sum().backward()
    assert [
        name
        for name, each in network.named_parameters()
        if each.grad is None or not each.grad.any()
    ] == []


def test_coin_flips_on_rows_per_skill_stay_unpredictable(model):
    flips = DATA.assign(
        correct=np.random.default_rng(1).integers(2, size=len(DATA)),
        skill=DATA["skill"] + "~~extra",
    )
    rows = flips.assign(skill=flips["skill"].str.split("~~")).explode("skill")
    held = rows["student"].isin(rows["student"].unique()[:75])
    scores = fit(rows[~held], model, epochs=2).evaluate(rows[held])
    assert scores["answers"] == flips["student"].isin(rows["student"][held]).sum()
    assert abs(scores["auc"] - 0.5) < 0.06


@pytest.mark.parametrize("at", [0, 7, 199, 200])
def test_no_prediction_sees_its_own_answer_or_a_later_one(model, at):
    history, tracer = long_history(210).reset_index(drop=True), trained(model)
    changed = history.copy()
    changed.loc[at:, "correct"] ^= 1
    changed.loc[at:, ["response_time", "attempts", "hints", "first_action"]] += 1
    before, after = tracer.probabilities(history), tracer.probabilities(changed)
    np.testing.assert_allclose(after[: at + 1], before[: at + 1], atol=1e-6, rtol=0)
    assert np.abs(after[at + 1 :] - before[at + 1 :]).max() > 1e-4


def bundled(history):
    """In bundles of one to four answers, and one of nine that straddles the 200th."""
    opens = np.random.default_rng(0).random(len(history)) < 0.6
    opens[196], opens[197:205] = True, False
    return history.assign(bundle=opens.cumsum())


def test_a_bundle_is_predicted_from_the_state_before_it(model):
    tracer, history = trained(model), bundled(long_history(210))
    student, online = tracer.student(), []
    for _, bundle in history.groupby("bundle"):
        rows = bundle.drop(columns=["student", "bundle"]).to_dict("records")
        online += [student.predict(row["item"], row["skill"], time=row["time"]) for row in rows]
        for row in rows:
            student.update(**row)
    others = FEW.assign(bundle=np.arange(len(FEW)) // 3)
    predicted = tracer.predict(pd.concat([history, others]))["probability"]
    np.testing.assert_allclose(predicted[:210], online, atol=1e-5, rtol=0)
    np.testing.assert_allclose(predicted[210:], tracer.probabilities(others), atol=1e-5, rtol=0)


def test_training_scores_each_answer_of_a_bundle_as_prediction_does(model):
    """With no learning, an epoch's loss is that of the predictions, whatever the chunks cut."""
    tracer = trained(model)
    data = tracer.vocabulary.encode(ktfast.read_log(FEW.assign(bundle=np.arange(len(FEW)) // 7)))
    stepper, total = _Stepper(tracer.model), 0.0
    for step in plan_epoch(data, 3, 3, 0, np.random.default_rng(0)):
        total += binary_cross_entropy_with_logits(*stepper(data, step), reduction="sum").item()
    expected = metrics.score(data.correct, walking.predict(tracer.model, data, 0))["loss"]
    assert total / len(FEW) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", ["akt", "deep-irt-plus"])
def test_mastery_uses_a_window_that_has_just_filled(model):
    tracer = trained(model) if model == "akt" else fit(DATA[:600], model, epochs=1, window=8)
    size = tracer.settings.window
    history = long_history(size)
    latest = tracer.mastery(history[1:])["probability"]
    np.testing.assert_allclose(tracer.mastery(history)["probability"], latest, atol=1e-5)
    each = tracer.mastery(long_history(size + 1), after_each=True).query("answer == @size")
    np.testing.assert_allclose(each["probability"], latest, atol=1e-5)


@pytest.mark.parametrize("model", ["akt", "sakt", "simplekt"])
@pytest.mark.parametrize("length", [200, 201, 430])
def test_attention_takes_mastery_from_the_latest_answers(model, length):
    tracer, history = trained(model), long_history(length)
    latest = tracer.mastery(history[-199:])["probability"]
    (student,) = tracer.advance(history[:-1]).values()
    student.update(**history.iloc[-1][["item", "skill", "correct", "time"]])
    for found in tracer.mastery(history), tracer.student(student.to_bytes()).mastery():
        np.testing.assert_allclose(found["probability"], latest, atol=1e-5)


def test_students_do_not_affect_each_other(model):
    tracer = trained(model)
    together = tracer.predict(pd.concat([long_history(230), FEW, long_history(1, "short")]))
    for name, rows in ("long", long_history(230)), ("student2", FEW[FEW["student"] == "student2"]):
        np.testing.assert_allclose(
            together.loc[together["student"] == name, "probability"],
            tracer.probabilities(rows),
            atol=1e-5,
        )


@pytest.mark.parametrize("window", [0, 5])
def test_each_answer_is_scored_once(model, window):
    size = window or 200
    lengths = [1, size - 1, size, size + 1, 2 * size + 1]
    frame = pd.concat([long_history(length, f"s{i}") for i, length in enumerate(lengths)])
    predicted = fit(frame, model, epochs=1, window=window).predict(frame)
    assert predicted.groupby("student").size().tolist() == lengths
    assert predicted["probability"].between(0, 1, inclusive="neither").all()


def test_a_window_forgets_everything_before_it(model):
    tracer, history = fit(DATA[:600], model, epochs=1, window=7), long_history(17)
    student = tracer.advance(history[:10])["long"]
    for row in history[10:16].drop(columns="student").to_dict("records"):
        student.update(**row)
    last = history.iloc[16]
    alone = tracer.probabilities(history[14:])
    np.testing.assert_allclose(tracer.probabilities(history)[14:], alone, atol=1e-5)
    assert student.predict(last["item"], last["skill"], time=last["time"]) == pytest.approx(
        alone[-1], abs=1e-5
    )


def test_test_labels_change_nothing_in_training(model, monkeypatch):
    log = ktfast.read_log(DATA[:600])
    tested = DATA[:600]["student"].isin(log.students[ktfast.data.splits.folds(log, 0)[0]])
    kept, train = [], fitting.train
    monkeypatch.setattr(
        fitting, "train", lambda *given, **named: kept.append(train(*given, **named)) or kept[-1]
    )
    small = {name: value for name, value in SMALL.items() if name in model_options(model)}
    first, second = (
        ktfast.cross_validate(frame, model, fold=1, epochs=2, progress=False, **small)["folds"][0]
        for frame in (DATA[:600], DATA[:600].assign(correct=DATA[:600]["correct"] ^ tested))
    )
    assert kept[0].fingerprint == kept[1].fingerprint
    assert (
        first["validation"]["epoch"] == second["validation"]["epoch"]
        and first["loss"] != second["loss"]
    )


def test_a_reloaded_model_gives_the_recorded_score(model, tmp_path):
    trained(model).save(tmp_path)
    loaded, log = ktfast.load(tmp_path), ktfast.read_log(DATA)
    scores = loaded.evaluate(log.take(ktfast.data.splits.hold_out(log, 0.2, 0)[1]))
    assert scores["auc"] == pytest.approx(loaded.record["metrics"]["auc"], abs=1e-9)
    assert loaded.record["data"]["hash"] == log.digest
    assert (scores["protocol"], scores["config"]["model"], scores["answers"]) == (
        "default",
        model,
        loaded.record["metrics"]["answers"],
    )


def test_online_equals_batch_with_a_save_midway(model, tmp_path):
    history, tracer = long_history(206).reset_index(drop=True), trained(model)
    history.loc[[3, 202], "item"], history.loc[5, "skill"], history.loc[6, "skill"] = (
        "new item",
        "new skill",
        None,
    )
    student, online = tracer.student(), []
    for row in history.drop(columns="student").to_dict("records"):
        before = copy.deepcopy(student.state)
        online.append(student.predict(row["item"], row["skill"], time=row["time"]))
        for name, part in student.state.items():
            if isinstance(part, list):
                assert part == before[name]
            else:
                torch.testing.assert_close(part, before[name], atol=0, rtol=0, equal_nan=True)
        student.update(**row)
        if len(online) == 100:
            student.save(tmp_path / "state")
            student = tracer.student(tmp_path / "state")
    np.testing.assert_allclose(online, tracer.probabilities(history), atol=1e-5, rtol=0)
    scores = tracer.evaluate(history)
    assert (
        scores["unseen_skills"] == 1
        and student.unseen == scores["unseen_skills"] + scores["unseen_items"]
    )

    advanced = tracer.advance(history[150:], tracer.advance(pd.concat([history[:150], FEW])))
    assert advanced.keys() == {"long", *FEW["student"]} and (
        advanced["long"].answers,
        advanced["long"].unseen,
    ) == (206, student.unseen)
    assert advanced["long"].predict("item3") == pytest.approx(student.predict("item3"), abs=1e-5)
    ranked = student.rank(["item3", "item4", ("other", ["skill1", "skill2"])], target=0.6)
    assert ranked["probability"].tolist() == pytest.approx(
        [student.predict(row.item, row.skill) for row in ranked.itertuples()], abs=1e-5
    )
    assert (ranked["probability"] - 0.6).abs().is_monotonic_increasing


def test_mastery_and_difficulty_give_the_prediction_for_an_unseen_item(model):
    tracer = trained(model)
    now, each = tracer.mastery(FEW), tracer.mastery(FEW, after_each=True)
    assert len(now) == 4 * 4 and len(each) == 4 * len(FEW)
    last = FEW.loc[FEW["time"].idxmax()]
    latest = (
        each[each["student"] == last["student"]].groupby("skill", observed=True)["ability"].last()
    )
    np.testing.assert_allclose(latest, now[now["student"] == last["student"]]["ability"], atol=1e-5)
    difficulty = tracer.difficulty().query("kind == 'skill'").set_index("skill")["difficulty"]
    students, at = tracer.advance(FEW), last["time"] + 86_400
    for row in tracer.mastery(FEW, at=at).itertuples():
        chance = 1 / (1 + np.exp(difficulty[row.skill] - 3 * row.ability))
        assert chance == pytest.approx(row.probability, abs=1e-5)
        if model != "deep-irt-plus":  # whose mastery has a regression of its own
            predicted = students[row.student].predict(skill=row.skill, time=at)
            assert chance == pytest.approx(predicted, abs=1e-5)


@pytest.mark.parametrize("columns", [["item"], ["skill"], ["item", "skill"]])
def test_odd_ids_come_back_and_the_input_is_unchanged(model, columns):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: random.choice(IDS, 90) for name in ["student", *columns]}
        | {"correct": random.integers(2, size=90)}
    )
    timed = frame.assign(timestamp=random.permutation(90))
    original = timed.copy()
    predicted = fit(timed, model, epochs=1).predict(timed)
    pd.testing.assert_frame_equal(timed, original)
    assert sorted(predicted[list(frame)].itertuples(index=False)) == sorted(
        frame.itertuples(index=False)
    )


def test_a_saved_model_takes_on_new_ids(model):
    tracer = trained(model)
    more = DATA[:900].replace({"item": {"item1": "new item"}, "skill": {"skill1": "new skill"}})
    grown = ktfast.fit(more, start=tracer, epochs=1, progress=False)
    assert grown.vocabulary.skills.tolist() == [*tracer.vocabulary.skills, "new skill"]
    scores = grown.evaluate(more)
    assert scores["unseen_items"] == scores["unseen_skills"] == 0
    assert (
        scores["auc"] > tracer.evaluate(more)["auc"] - 0.03
        and tracer.evaluate(more)["unseen_skills"] > 0
    )


def test_a_long_history_stays_finite(model):
    assert np.isfinite(trained(model).probabilities(long_history(20_000))).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_model_moves_between_devices(model, tmp_path):
    fit(DATA, model, epochs=1, device="cuda", out=tmp_path)
    np.testing.assert_allclose(
        *(ktfast.load(tmp_path, each).probabilities(FEW) for each in ("cpu", "cuda")), atol=2e-3
    )
