"""Mastery: its time, its counts, its rule, and that it moves the right way."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast import KtfastError
from ktfast.inference import mastery

START = datetime(2024, 3, 1)


@pytest.fixture(scope="module")
def timed():
    """Sittings of five answers, with more mistakes after a long break."""
    frame = ktfast.simulate(150, 40, skills=4).answers[["student", "item", "skill", "correct"]]
    random = np.random.default_rng(0)
    breaks = random.choice([1, 500], len(frame) // 5).repeat(5)
    minutes = np.where(frame.index % 5 == 0, breaks * 60, 1)
    forgot = (breaks > 1) & (random.random(len(frame)) < 0.4)
    elapsed = pd.Series(minutes).groupby(frame["student"]).cumsum()
    return frame.assign(
        correct=frame["correct"] * ~forgot, time=START + pd.to_timedelta(elapsed, "min")
    )


@pytest.fixture(scope="module")
def plus(timed):
    return ktfast.fit(timed, epochs=1, progress=False)


def test_it_is_at_the_logs_last_time_for_everyone(plus, timed):
    last = timed["time"].max()
    now = plus.mastery(timed)
    pd.testing.assert_frame_equal(now, plus.mastery(timed, at=last))
    earliest = timed.groupby("student")["time"].max().idxmin()
    chosen = plus.mastery(timed, students=[earliest])["probability"].to_numpy()
    np.testing.assert_allclose(chosen, now[now["student"] == earliest]["probability"], atol=1e-6)
    assert (chosen < plus.mastery(timed[timed["student"] == earliest])["probability"]).all()
    assert (
        plus.mastery(timed, at=last + timedelta(days=90))["probability"] < now["probability"]
    ).all()


@pytest.mark.parametrize("model", ["deep-irt-plus", "dkt-forget", "dkvmn"])
def test_an_earlier_time_leaves_out_later_answers(model, timed):
    tracer, at = ktfast.fit(timed[:800], model, epochs=0, progress=False), START + timedelta(days=2)
    then = tracer.mastery(timed, at=at)
    pd.testing.assert_frame_equal(then, tracer.mastery(timed[timed["time"] <= at], at=at))
    assert 0 < then["student"].nunique() < timed["student"].nunique()


def test_a_time_that_cannot_be_used_is_refused(plus, timed):
    with pytest.raises(KtfastError, match="no answer had been given"):
        plus.mastery(timed, at=START)
    with pytest.raises(KtfastError, match="needs a log with times"):
        plus.mastery(timed.drop(columns="time"), at=START)


def test_counts_last_times_and_the_rule(plus, timed):
    some = timed[timed.index % 40 < 9]
    found = (
        plus.mastery(some).astype({"student": str, "skill": str}).set_index(["student", "skill"])
    )
    pairs = (
        some.assign(skill=some["skill"].str.split("~~"))
        .explode("skill")
        .groupby(["student", "skill"])
    )
    assert found["answers"].tolist() == pairs.size().reindex(found.index, fill_value=0).tolist()
    assert found["last_time"].tolist() == pairs["time"].max().reindex(found.index).tolist()
    assert found["mastered"].equals((found["probability"] >= 0.8) & (found["answers"] >= 3))
    finally_ = plus.mastery(some, after_each=True).query("answer == 9")
    assert finally_["answers"].tolist() == found["answers"].tolist()
    assert finally_["last_time"].tolist() == found["last_time"].tolist()


def test_skipping_the_first_answers_changes_none_of_the_rest(plus, timed):
    log = plus.read(timed[:80])
    whole, rest = (
        mastery.mastery(plus, log, True, skipped=each).query("answer > 33") for each in (0, 33)
    )
    pd.testing.assert_frame_equal(whole, rest, atol=1e-6)


def test_a_skill_never_practised_is_never_mastered(timed):
    easy = timed.assign(correct=timed["correct"] | (timed.index % 9 > 0))
    found = ktfast.fit(easy, epochs=0, progress=False).mastery(easy[easy["skill"] == "skill1"])
    assert (found.query("answers == 0")["probability"] > 0.8).any()
    assert set(found[found["mastered"]]["skill"]) == {"skill1"}


@pytest.mark.parametrize("days", [0, 30])
def test_right_answers_never_leave_less_than_wrong_or_fewer_ones(plus, timed, days):
    asked = timed.drop_duplicates("student", keep="last").assign(item="item2", skill="skill2")

    def after(outcomes):
        more = [
            asked.assign(
                correct=each, time=asked["time"] + timedelta(minutes=21 - len(outcomes) + i)
            )
            for i, each in enumerate(outcomes)
        ]
        at = timed["time"].max() + timedelta(days=days, hours=1)
        return plus.mastery(pd.concat([timed, *more]), at=at)["probability"].to_numpy()

    assert (after([0]) <= after([1])).all() and (after([0]) < after([1])).any()
    assert (after([1] * 5) <= after([1] * 20)).all()


def test_an_answer_just_seen_gives_no_boost(plus):
    student = plus.student()
    student.update("item1", correct=True, time=START)
    pd.testing.assert_frame_equal(student.mastery(), student.mastery(START + timedelta(minutes=30)))


def test_answers_without_times_count_as_a_minute_apart(plus):
    timed, untimed = plus.student(), plus.student()
    for minute in range(4):
        timed.update("item1", correct=True, time=START + timedelta(minutes=minute))
        untimed.update("item1", correct=True)
    np.testing.assert_allclose(untimed.mastery()["ability"], timed.mastery()["ability"], atol=1e-5)


def test_ability_and_difficulty_give_the_probability(plus, timed):
    found = plus.mastery(timed)
    difficulty = plus.difficulty().query("kind == 'skill'").set_index("skill")["difficulty"]
    logits = 3 * found["ability"] - difficulty[found["skill"]].to_numpy()
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), found["probability"], atol=1e-6)


@pytest.mark.parametrize("model", ["deep-irt-plus", "dkt-forget", "deep-irt-hn"])
def test_a_live_student_has_the_mastery_of_their_log(model, timed):
    tracer, own = ktfast.fit(timed[:800], model, epochs=0, progress=False), timed[:6]
    at = own["time"].max() + timedelta(days=3)
    expected, stepped = tracer.mastery(own, at=at).drop(columns="student"), tracer.student()
    for row in own.drop(columns="student").to_dict("records"):
        stepped.update(**row)
    for student in stepped, tracer.advance(own)["student1"]:
        pd.testing.assert_frame_equal(student.mastery(at), expected, atol=1e-5)
    with pytest.raises(KtfastError, match="before the student's latest answer"):
        stepped.mastery(START)


def test_recommendations_follow_their_rule(answers):
    tracer = ktfast.fit(answers, epochs=0, progress=False)
    student = tracer.student()
    for skill, outcomes in {"skill2": [1, 1], "skill3": [0] * 9, "skill1": [1] * 90}.items():
        for each in outcomes:
            student.update(skill=skill, correct=each)
    assert student.recommend(9)["skill"].tolist() == ["skill3", "skill2", "skill4"]
    assert len(student.recommend(2)) == 2


def test_the_command_takes_a_time(plus, timed, tmp_path, cli):
    plus.save(tmp_path / "model")
    timed.to_csv(tmp_path / "log.csv", index=False)
    paths = [tmp_path / name for name in ("model", "log.csv", "out.parquet")]
    cli("mastery", *paths[:2], "--at", "2024-03-09", "--out", paths[2])
    expected = plus.mastery(timed, at=datetime(2024, 3, 9))
    np.testing.assert_allclose(
        pd.read_parquet(paths[2])["probability"], expected["probability"], atol=1e-6
    )
