"""A model reads later files and live answers as its own log was, and keeps their order."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import torch

import ktfast
from ktfast import KtfastError, KtfastWarning

pytestmark = pytest.mark.filterwarnings("ignore::ktfast.KtfastWarning")


def fit(data, **options):
    return ktfast.fit(ktfast.read_log(data, **options), epochs=1, dim=8, progress=False)


@pytest.fixture(scope="module")
def timed(answers):
    """In time order, so that the students are interleaved."""
    gaps = np.random.default_rng(0).integers(60, 4000, len(answers))
    frame = answers.sort_values("order", kind="stable").drop(columns="order")
    return frame.assign(timestamp=pd.Timestamp("2024-03-01") + pd.to_timedelta(gaps.cumsum(), "s"))


@pytest.fixture(scope="module")
def clocked(timed):
    return fit(timed)


def test_a_model_remembers_its_columns_and_pass_mark(cli, answers, tmp_path):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    marks = answers["correct"] * 0.6 + 0.1
    answers.assign(mark=marks, correct=0, skill=answers["skill"].str.replace("~~", "+")).to_csv(
        data
    )
    reading = "--correct", "mark", "--pass-mark", 0.5, "--skill-separator", "+"
    cli("train", data, "--out", model, "--model", "pfa", *reading)
    plain, told = (
        json.loads(cli("evaluate", model, data, "--json", *r).out) for r in ((), reading)
    )
    assert plain == told and plain["auc"] > 0.6 and plain["unseen_skills"] == 0
    assert json.loads(cli("evaluate", model, data, "--json", "--pass-mark", 0.9).out)["auc"] is None

    tracer = ktfast.load(model)
    assert tracer.evaluate(answers)["auc"] == plain["auc"]  # the usual names still serve
    assert tracer.evaluate(data, pass_mark=0.9)["auc"] is None
    more = ktfast.fit(data, start=tracer, progress=False)
    assert more.record["data"]["hash"] == tracer.record["data"]["hash"]
    with pytest.warns(KtfastWarning, match=r"pass mark of 0.5, but this log was read without"):
        tracer.evaluate(ktfast.read_log(answers))


def test_a_pass_mark_above_one_does_not_fail_marked_answers(answers):
    scored = answers.assign(score=answers["correct"] * 80).drop(columns="correct")
    tracer = fit(scored, pass_mark=50)
    assert tracer.read(answers) == tracer.read(scored)
    with pytest.raises(KtfastError, match=r"only 0 and 1.*--pass-mark 1"):
        tracer.read(scored.assign(score=answers["correct"]))
    by_score, by_outcome = tracer.student(), tracer.student()
    by_score.update("item1", correct=80)
    by_outcome.update("item1", correct=np.True_)
    assert by_score.predict("item2") == by_outcome.predict("item2")
    with pytest.warns(KtfastWarning, match="read as a score"):
        by_score.update("item1", correct=1)


def test_a_missing_column_is_named(clocked, timed):
    with pytest.warns(KtfastWarning, match="column 'timestamp', which this log lacks"):
        clocked.predict(timed.drop(columns="timestamp"))


def test_one_days_log_keeps_its_date_for_a_model_with_a_clock(clocked, timed):
    day = timed[:300].assign(timestamp=pd.Timestamp("2024-06-01"))
    students = clocked.advance(ktfast.read_log(day))
    assert students["student1"].mastery()["last_time"].max() == pd.Timestamp("2024-06-01")


def test_each_row_of_a_frame_gets_its_own_prediction(clocked, timed):
    frame = timed.set_axis([f"r{i}" for i in range(len(timed))]).astype({"correct": float})
    frame.loc["r5", "correct"] = np.nan
    predicted = clocked.predict(frame)
    assert predicted.index.equals(frame.index) and predicted["row"].tolist()[4:6] == [4, 5]
    for ours, theirs in {"student": "student", "item": "item", "time": "timestamp"}.items():
        assert predicted[ours].tolist() == frame[theirs].tolist()
    frame["p"] = predicted["probability"]
    for _, own in list(frame.dropna().groupby("student"))[:3]:
        np.testing.assert_allclose(own["p"], clocked.probabilities(own), atol=1e-6)


def test_predictions_name_the_file_and_row(cli, clocked, timed, tmp_path):
    clocked.save(tmp_path / "model")
    files = tmp_path / "a.csv", tmp_path / "b.csv"
    timed[:700].to_csv(files[0], index=False)
    timed[700:].to_csv(files[1], index=False)
    cli("predict", tmp_path / "model", *files, "--out", tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv", parse_dates=["time"])
    assert predicted["row"].tolist() == [*range(700), *range(740)]
    assert predicted["file"].tolist() == [str(files[0])] * 700 + [str(files[1])] * 740
    assert predicted["time"].tolist() == timed["timestamp"].tolist()
    np.testing.assert_allclose(predicted["probability"], clocked.predict(timed)["probability"])


def test_a_matrix_is_predicted_cell_by_cell(tracer):
    matrix = pd.DataFrame(
        {"item1": [1, 0], "item2": [None, 1]}, pd.Index(["z", "a"], name="student")
    )
    predicted = tracer.predict(matrix)
    assert predicted.index.tolist() == [*"zzaa"] and predicted["row"].tolist() == [0, 0, 1, 1]
    assert predicted.groupby("student").size().to_dict() == {"a": 2, "z": 2}


def test_python_shows_the_notes_and_the_record_keeps_them(cli, answers, tmp_path):
    gaps = answers.assign(correct=answers["correct"].mask(answers.index % 4 == 0))
    note = "dropped 360 rows that have no outcome"
    with pytest.warns(KtfastWarning, match=note):
        tracer = ktfast.fit(gaps, "pfa", out=tmp_path / "model", progress=False)
    with pytest.warns(KtfastWarning, match=note):
        tracer.evaluate(gaps)
    data = ktfast.load(tmp_path / "model").record["data"]
    assert data["notes"] == [note]
    assert data["rows"] == {"read": 1440, "kept": 1080, "merged": 0, "dropped": 360}
    gaps.to_csv(tmp_path / "a.csv")
    assert cli("evaluate", tmp_path / "model", tmp_path / "a.csv").err.splitlines().count(note) == 1


CLOCKS = {
    "dots": lambda t: t.dt.strftime("%d.%m.%Y %H:%M:%S"),
    "month first": lambda t: t.dt.strftime("%m/%d/%Y %H:%M:%S"),
    "day numbers": lambda t: (t - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1),
    "ms from a start": lambda t: (t - t.min()) // pd.Timedelta(milliseconds=1),
    "datetimes": lambda t: t,
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_live_values_are_read_as_the_files_were(timed, clock):
    frame = timed.assign(
        timestamp=CLOCKS[clock](timed["timestamp"]),
        skill=timed["skill"].str.replace("~~", ";"),
        correct=timed["correct"].map({0: "no", 1: "yes"}),
        duration=np.arange(len(timed)) % 900,
    )
    units = {"time_unit": "ms"} if clock == "ms from a start" else {}
    tracer = fit(frame, response_time_unit="ms", **units)
    own, student, online = frame[frame["student"] == "student1"][:8], tracer.student(), []
    for row in own.itertuples():
        online.append(student.predict(row.item, row.skill, time=row.timestamp))
        student.update(
            row.item, row.skill, correct=row.correct, time=row.timestamp, response_time=row.duration
        )
    np.testing.assert_allclose(online, tracer.predict(own)["probability"], atol=1e-5)
    assert student.unseen == 0


def test_later_options_override_the_saved_ones_online(timed):
    tracer = fit(timed.assign(response_ms=np.arange(len(timed))))

    def after(model, response_time, time=datetime(2024, 3, 1)):
        student = model.student()
        student.update("item1", correct=1, time=time, response_time=response_time)
        return student.predict("item2", time=datetime(2024, 3, 2))

    in_seconds = tracer.with_options(response_time_unit="s", date_order="dmy")
    assert after(tracer, 12_000) == after(in_seconds, 12, "01/03/2024") != after(tracer, 12)
    assert after(tracer, 12_000) == after(tracer, timedelta(seconds=12), 1_709_251_200_000)
    with pytest.raises(KtfastError, match="--date-order"):
        after(tracer, 12, "01/03/2024")


def test_a_whole_number_is_one_id_at_prediction_and_online(answers):
    numbered = answers.assign(item=answers["item"].str[4:].astype(int))
    tracer = fit(numbered)
    as_floats = numbered.assign(item=numbered["item"].astype(float).astype(str))
    assert tracer.evaluate(as_floats) == tracer.evaluate(numbered)
    spellings = 7, "7.0", 7.0, np.float32(7), np.int8(7), torch.tensor(7.0), np.array(7)
    assert {*map(tracer.student().predict, spellings)} == {tracer.student().predict("7")}


def test_a_lone_id_is_the_skill_of_a_model_without_items(answers):
    student = fit(answers.drop(columns="item")).student()
    assert student.predict("skill1") == student.predict(skill="skill1") != student.predict("skill2")
    with pytest.warns(KtfastWarning, match="did not see the skill 'skil1'"):
        student.update("skil1", correct=1)
    assert student.unseen == 1


def test_scoring_training_students_says_so(tracer, answers, tmp_path):
    tracer.save(tmp_path)
    with pytest.warns(KtfastWarning, match="48 of these 60 students were in the training data"):
        assert (
            ktfast.load(tmp_path).evaluate(answers[answers["order"] < 9])["training_students"] == 48
        )
    with pytest.warns(KtfastWarning, match="60 of the 60 validation students are in the training"):
        ktfast.fit(answers, "pfa", validation=answers, progress=False)


def test_students_who_only_share_a_number_are_not_training_students(tmp_path):
    random = np.random.default_rng(0)
    for name in "ab":
        lines = [
            f"20\n{'1,2,' * 10}\n{','.join(random.choice(['0', '1'], 20))}\n" for _ in range(10)
        ]
        (tmp_path / name).write_text("".join(lines))
    tracer = ktfast.fit(tmp_path / "a", "pfa", progress=False)
    assert tracer.evaluate(tmp_path / "b")["training_students"] == 0
    assert tracer.evaluate([tmp_path / "b", tmp_path / "a"])["training_students"] == 8


def test_tune_never_sees_its_test_fold(answers):
    pytest.importorskip("optuna")
    log = ktfast.read_log(answers)
    tested = answers["student"].isin(log.students[ktfast.data.splits.folds(log, 0)[0]])
    first, second = (
        ktfast.tune(frame, "pfa", trials=2)
        for frame in (answers, answers.assign(correct=answers["correct"] ^ tested))
    )
    assert first["validation_auc"] == second["validation_auc"]
    assert (
        first["test"]["answers"] == tested.sum() and first["test"]["auc"] != second["test"]["auc"]
    )


def test_a_model_remembers_how_its_rows_were_ordered(timed):
    by_day = timed.assign(timestamp=timed["timestamp"].dt.floor("7D"))[::-1]
    restarting = timed.drop(columns="timestamp").assign(order=np.arange(len(timed)) // 60 % 6)
    for frame, options in (
        (by_day, {"file_order": "oldest-first"}),
        (restarting, {"order": "order"}),
    ):
        told = ktfast.read_log(frame, **options)
        assert fit(frame, **options).read(frame) == told != ktfast.read_log(frame)
    one_week = by_day[by_day["timestamp"] == by_day["timestamp"].iloc[0]]
    assert fit(by_day).read(one_week) == ktfast.read_log(one_week[::-1])


def test_partial_credit_is_incorrect_online_as_it_was_in_training(answers):
    tracer = fit(answers.assign(correct=answers["correct"].replace(0, 0.5)))
    partly, wrongly = tracer.student(), tracer.student()
    partly.update("item1", correct=0.5)
    wrongly.update("item1", correct=False)
    assert partly.predict("item2") == wrongly.predict("item2")
