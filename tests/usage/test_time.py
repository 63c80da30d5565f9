"""Splits by time, histories and questions, as a user meets them."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast.data import periods
from ktfast.errors import KtfastError, KtfastWarning
from ktfast.inference import metrics

QUIET = {"progress": False}


@pytest.fixture(scope="module")
def term(answers):
    """Each student answers once a day, from 1 March."""
    days = answers.groupby("student").cumcount()
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(days, "D")
    return answers.drop(columns="order").assign(date=dates)


@pytest.fixture(scope="module")
def parts(term):
    return term[term["date"] < "2024-03-19"], term[term["date"] >= "2024-03-19"]


@pytest.fixture(scope="module")
def model(term):
    return ktfast.fit(term, "pfa", split="time", cut="2024-03-19", **QUIET)


def told(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call(*arguments, **options)
    return result, "\n".join(str(each.message) for each in caught)


def test_a_cut_is_a_time_or_a_share(term, model):
    assert model.record["split"]["cut"] == "2024-03-19 00:00:00"
    sizes = [model.record["data"][side]["answers"] for side in ("training", "validation")]
    assert [*sizes, model.record["test"]["answers"]] == [14 * 60, 4 * 60, 6 * 60]
    timeline = periods.Timeline(ktfast.read_log(term))
    day = pd.Timestamp("2024-03-19")
    for cut in "75%", "19 March 2024", day, day.date(), day.timestamp(), f"{day.timestamp():.0f}":
        assert timeline.cut(cut) == day.timestamp()
    everything = ktfast.fit(term, "pfa", split="time", cut="100%", **QUIET).record
    assert "test" not in everything and everything["data"]["training"]["answers"] == 19 * 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": 0.8}, "runs from 2024-03-01 00:00:00 to 2024-03-24 00:00:00.*'80%'"),
        ({"cut": "2025-01-01"}, "does not have answers on both sides"),
        ({"cut": "03/04/2024"}, "day first or month first"),
        ({"cut": "soon"}, "cannot read the cut"),
        ({"cut": "120%"}, "up to 100%"),
        ({"cut": "2024-03-02"}, "too few distinct times"),
        ({"cut": "80%", "split": "student"}, "--split time"),
        ({"split": "date"}, "student or time"),
    ],
)
def test_wrong_cuts_are_refused(term, options, message):
    with pytest.raises(KtfastError, match=message):
        ktfast.fit(term, "pfa", **{"split": "time"} | options)


def test_a_split_by_time_needs_a_clock(answers):
    for call in ktfast.fit, ktfast.cross_validate:
        with pytest.raises(KtfastError, match="needs a clock"):
            call(answers, "pfa", split="time")


def test_a_bundle_across_the_cut_goes_after_it(term):
    log = ktfast.read_log(term.assign(bundle=(term["date"].dt.day - 1) // 4))
    timeline = periods.Timeline(log)
    sides = timeline.sides(timeline.cut("2024-03-19"), np.inf, 0.25)
    lengths = [set(each.lengths) for each in (sides.training, sides.validation.part())]
    assert [*lengths, set(sides.test.part().lengths)] == [{12}, {4}, {8}]


def test_rolling_origins_are_fits_with_later_and_later_cuts(term):
    result = ktfast.compare(term, ["pfa", "elo"], split="time", cut="2024-03-15", **QUIET)
    runs = result.folds["pfa"]
    assert [run["split"]["cut"][8:10] for run in runs] == ["15", "17", "19", "21", "23"]
    predicted = result.predictions.query("model == 'pfa'")
    assert predicted.index.equals(term.index[term["date"] >= "2024-03-15"])
    alone = ktfast.fit(term, "pfa", split="time", cut="2024-03-19", **QUIET).predict(term)
    third = predicted.query("fold == 3")["probability"]
    assert len(third) == 120 and np.allclose(third, alone["probability"][third.index])
    gap, low, high = result.table.loc[1, ["auc_difference", "difference_low", "difference_high"]]
    assert low < gap < high and gap == pytest.approx(result.table["auc"].diff()[1])


def test_students_in_several_periods_are_resampled_together():
    random = np.random.default_rng(0)
    fold = np.full(30, 8), random.integers(2, size=240), *random.random((2, 240))
    once = metrics.paired_interval([fold], 100)
    assert metrics.paired_interval([fold] * 3, 100, students=[np.arange(30)] * 3) == pytest.approx(
        once
    )


def test_wrong_calls_lead_to_the_right_one(model, parts):
    past, later = parts
    right, notes = told(model.evaluate, later, history=past)
    assert notes == "" and right["training_students"] == 0
    assert right["auc"] == pytest.approx(model.record["test"]["auc"])
    notes = told(model.evaluate, [past, later])[1]
    assert "ends at 2024-03-14" in notes and "flatter" in notes and "--history" in notes
    notes = told(model.evaluate, later)[1]
    assert "as if they were new" in notes and "--history" in notes and "flatter" not in notes


def test_a_history_must_come_before_the_data(model, term, parts):
    past, later = parts
    for data, history, fault in (
        (past, later, "goes past the start"),
        (later, term, "goes past the start"),
        (later, term[term["date"] <= "2024-03-19"], "ends with the answers"),
    ):
        with pytest.raises(KtfastError, match=fault):
            model.evaluate(data, history=history)
    with pytest.raises(KtfastError, match="--first"):
        model.evaluate(later, history=past, first=3)
    strangers = past.assign(student=past["student"] + "x")
    assert "changes nothing" in told(model.evaluate, later, history=strangers)[1]


def test_a_history_without_a_clock(answers):
    late = answers["order"] > 15
    tracer = ktfast.fit(answers[~late], "pfa", **QUIET)
    assert told(tracer.evaluate, answers[late], history=answers[~late])[1] == ""
    with pytest.raises(KtfastError, match="by the order column"):
        tracer.evaluate(answers[~late], history=answers[late])
    bare = answers.drop(columns="order")
    with pytest.raises(KtfastError, match="repeats answers"):
        tracer.evaluate(bare[late], history=bare)
    assert "on trust" in told(tracer.evaluate, bare[late], history=bare[~late])[1]


def test_questions_agree_with_a_live_student(term):
    tracer = ktfast.fit(term, "dkt-forget", epochs=1, hidden=4, dim=4, window=5, **QUIET)
    asked = pd.DataFrame({"student": ["student2", "new", "student2"], "item": "item3"})
    got = tracer.predict(asked, history=term)["probability"]
    old = tracer.advance(term)["student2"].predict("item3")
    assert got.tolist() == pytest.approx([old, tracer.student().predict("item3"), old], abs=1e-5)


def test_only_predict_keeps_questions(model, term):
    blanked = term.assign(correct=term["correct"].mask(term.index % 4 == 0))
    assert len(model.predict(blanked)) == len(term)
    assert model.evaluate(blanked)["answers"] == len(model.probabilities(blanked)) == 1080
    assert "among 'mark'" in told(model.predict, term.rename(columns={"correct": "mark"}))[1]
    with pytest.raises(KtfastError, match="no correct column"):
        model.evaluate(term.drop(columns="correct"))


def test_a_question_may_have_a_row_for_each_skill(model, term):
    asked = pd.DataFrame({"student": "student1", "item": "item1", "skill": ["skill1", "skill2"]})
    got = model.predict(asked.assign(date=pd.Timestamp("2024-04-01")), history=term)
    assert got["skill"].tolist() == ["skill1~~skill2"]
    # Without items, they are two questions.
    got = model.predict(asked.drop(columns="item").assign(date="2024-04-01 09:30:17"), term)
    assert got["skill"].tolist() == ["skill1", "skill2"]


def test_a_small_log_is_said_to_be_so(answers):
    few = answers[answers["student"].isin(answers["student"].unique()[:20])]
    with pytest.warns(KtfastWarning, match=r"only 96 answer\(s\) by 4 student"):
        ktfast.fit(few, "pfa", **QUIET)
    assert told(ktfast.fit, answers, "pfa", **QUIET)[1] == ""


def test_the_commands(cli, term, parts, tmp_path):
    files = {name: tmp_path / f"{name}.csv" for name in ("term", "past", "next", "asked")}
    for path, frame in zip(
        files.values(), [term, *parts, parts[1].drop(columns="correct")], strict=True
    ):
        frame.to_csv(path, index=False)
    folder, by_time = tmp_path / "model", ["--model", "pfa", "--split", "time"]
    out = cli("train", files["term"], "--out", folder, *by_time, "--cut", "2024-03-19").out
    scores = json.loads(
        cli("evaluate", folder, files["next"], "--history", files["past"], "--json").out
    )
    assert f"test, from 2024-03-19 00:00:00: AUC {scores['auc']:.4f}" in out
    asking = "predict", folder, files["asked"], "--history", files["past"]
    predicted = pd.read_csv(io.StringIO(cli(*asking).out))
    assert predicted["row"].tolist() == [*range(360)] and predicted["correct"].isna().all()
    assert "input" in cli(*asking, "--out", files["past"], status=1).err
    assert "fold 1 test, from 2024-03-13" in cli("cv", files["term"], *by_time, "--fold", 1).out
    assert "later than" in cli("compare", files["term"], *by_time, "--fold", 1).out
