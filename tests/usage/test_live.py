"""Live students in a service: bytes, pickles, order, threads, many at once, and the recipe."""

import copy
import gc
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast import KtfastError

START = datetime(2024, 3, 1)
MODELS = ["deep-irt-plus", "deep-irt-hn", "dkt-forget", "best-lr"]


@pytest.fixture(scope="module")
def timed(answers):
    frame = answers[["student", "item", "skill", "correct"]]
    return frame.assign(
        time=START + pd.to_timedelta(answers["order"], "h"), response_time=answers.index % 7 + 1.0
    )


@pytest.fixture(scope="module")
def plus(timed):
    return ktfast.fit(timed, epochs=1, progress=False)


def test_bytes_hold_the_whole_student(plus, timed):
    student = plus.advance(timed)["student3"]
    saved = student.to_bytes()
    again = plus.student(memoryview(saved))
    assert again.to_bytes() == saved and again.predict("item1") == student.predict("item1")
    pd.testing.assert_frame_equal(again.mastery(), student.mastery())
    with pytest.raises(KtfastError, match="before the student's latest"):
        again.update("item1", correct=True, time=START)


def test_bad_bytes_are_refused(plus, tracer):
    saved = plus.student().to_bytes()
    flipped = [saved[:i] + bytes([saved[i] ^ 1]) + saved[i + 1 :] for i in range(len(saved))]
    for bad in b"", b"text", saved[:-1], saved + b"0", *flipped:
        with pytest.raises(KtfastError, match=r"damaged|not a student's state"):
            plus.student(bad)
    with pytest.raises(KtfastError, match="another model"):
        tracer.student(saved)


def test_a_pickle_leaves_the_model_out_and_finds_it_again(timed, tmp_path):
    tracer = ktfast.fit(timed, epochs=0, seed=77, progress=False)
    tracer.save(tmp_path)
    student = tracer.with_options(pass_mark=50).student()
    student.update("item1", correct=80)
    expected, pickled = student.predict("item2"), pickle.dumps(student)
    assert len(pickled) < len(student.to_bytes()) + 300
    del tracer, student
    gc.collect()
    student = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    with pytest.raises(KtfastError, match="not open in this process"):
        student.predict("item2")
    tracer = ktfast.load(tmp_path, "cpu")
    assert student.predict("item2") == expected
    student.update("item1", correct=80)
    assert student.answers == 2 and not tracer.options


def test_a_copy_goes_its_own_way(plus):
    student = plus.student()
    for other in copy.copy(student), copy.deepcopy(student):
        other.update("item1", correct=True)
        assert (other.answers, student.answers) == (1, 0) and other.tracer is plus


def test_an_older_answer_is_refused_and_changes_nothing(plus, timed):
    early = timed["time"] < START + timedelta(hours=10)
    students = plus.advance(timed[~early])
    ann, bob = students["student1"], students["student2"]
    saved, times = [ann.to_bytes(), bob.to_bytes()], [START + timedelta(days=9), START]
    for refused in (
        lambda: plus.advance(timed[early], students),
        lambda: ann.update("item1", correct=True, time=START),
        lambda: plus.update_each([ann, bob], "item1", correct=True, time=times),
        lambda: plus.update_each([plus.student()] * 2, "item1", correct=True, time=times),
    ):
        with pytest.raises(KtfastError, match="in order"):
            refused()
    assert [ann.to_bytes(), bob.to_bytes()] == saved
    ann.update("item1", correct=True, time=timed["time"].max())  # a clock may be coarse
    assert ann.answers == bob.answers + 1


@pytest.mark.parametrize("dropped", [[], ["time"]])
@pytest.mark.parametrize("length", [1, 8])
def test_a_log_given_twice_is_refused(plus, timed, dropped, length, tmp_path):
    frame, place = timed.drop(columns=dropped), timed.index % 24 // length
    students = plus.advance(frame[place == 1], plus.advance(frame[place == 0]))
    plus.save_students(students, tmp_path / "class")
    students = plus.load_students(tmp_path / "class")
    for day in 0, 1:
        with pytest.raises(KtfastError, match="twice"):
            plus.advance(frame[place == day], students)
    assert plus.advance(frame[place == 2], students)["student1"].answers == 3 * length


@pytest.mark.parametrize("start", [0, 3, 10])
def test_a_log_that_overlaps_the_last_is_refused_without_a_clock(plus, timed, start):
    frame, place = timed.drop(columns="time"), timed.index % 24
    students = plus.advance(frame[place < 18])
    with pytest.raises(KtfastError, match="twice"):
        plus.advance(frame[place >= start], students)
    assert plus.advance(frame[place >= 18], students)["student1"].answers == 24


def test_a_quiz_that_a_few_students_answer_as_before_is_no_overlap(plus, timed):
    first = timed.drop(columns="time")
    again = first.assign(correct=first["correct"].where(first.index < 48, 1 - first["correct"]))
    assert plus.advance(again, plus.advance(first))["student1"].answers == 48


def test_threads_lose_no_answer(plus):
    together, alone = plus.student(), plus.student()

    def answer(student, times):
        for turn in range(times):
            student.predict("item1")
            if turn % 10:
                student.update("item1", correct=True)
            else:
                plus.update_each([student], "item1", correct=True)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(answer, [together] * 4, [50] * 4))
    finally:
        sys.setswitchinterval(usual)
    answer(alone, 200)
    assert together.answers == together.mastery()["answers"].max() == 200
    assert together.predict("item2") == pytest.approx(alone.predict("item2"), abs=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_many_at_once_equal_one_at_a_time(model, timed):
    tracer = ktfast.fit(timed[:480], model, epochs=1, window=6, progress=False)
    rows = timed[:72][timed.index[:72] % 24 < 8].sort_values("time", kind="stable")
    bulk, single = ({name: tracer.student() for name in rows["student"]} for _ in range(2))
    for part in rows[:3], rows[3:]:
        tracer.update_each(
            [bulk[name] for name in part["student"]],
            part["item"],
            part["skill"].to_numpy(),
            correct=part["correct"].to_numpy(),
            time=part["time"].to_numpy(),
            response_time=part["response_time"],
        )
    for row in rows.to_dict("records"):
        single[row.pop("student")].update(**row)
    items, later = ["item1", "item2", "new"], START + timedelta(days=2)
    expected = [
        each.predict(item, time=later) for each, item in zip(single.values(), items, strict=True)
    ]
    for time in later, [later] * 3, [pd.Timestamp(later).timestamp()] * 3:
        np.testing.assert_allclose(
            tracer.predict_each(bulk.values(), items, time=time), expected, atol=1e-5
        )
    for name in bulk:
        pd.testing.assert_frame_equal(bulk[name].mastery(), single[name].mastery(), atol=1e-5)


def test_many_at_once_refuse_what_does_not_fit(plus, tracer):
    students = [plus.student(), plus.student()]
    for wrong, items, words in (
        (students, ["item1"], "one for each of 2"),
        ({"ann": students[0]}, "item1", "Student objects"),
        ([tracer.student()], "item1", "another model"),
        (students, None, "give an item"),
    ):
        with pytest.raises(KtfastError, match=words):
            plus.predict_each(wrong, items)
    with pytest.raises(KtfastError, match="correct"):
        plus.update_each(students, "item1", correct=[1, 0.5])
    assert students[0].answers == 0 and plus.predict_each([], "item1").shape == (0,)


def test_ids_that_a_log_would_spell_alike_are_refused(plus, tmp_path):
    with pytest.raises(KtfastError, match="two students have the id '7'"):
        plus.save_students({7: plus.student(), "7": plus.student()}, tmp_path / "class")


@pytest.mark.parametrize("dropped", [[], ["item"], ["skill"]])
def test_ranking_agrees_with_predicting(timed, dropped):
    tracer = ktfast.fit(timed.drop(columns=dropped), epochs=1, progress=False)
    student = tracer.advance(timed[:24].drop(columns=dropped))["student1"]
    ranked, kind = student.rank(target=0.5), "skill" if dropped == ["item"] else "item"
    np.testing.assert_allclose(
        ranked["probability"], [*map(student.predict, ranked[kind])], atol=1e-5
    )
    assert (ranked["probability"] - 0.5).abs().is_monotonic_increasing
    ids = ranked[kind][:3].tolist()
    for chosen in ids, [(each, None) for each in ids]:
        pd.testing.assert_frame_equal(student.rank(chosen[::-1], 0.5), ranked[:3], atol=1e-6)
    assert student.rank([]).empty


def test_the_recipe_serves_and_retrains_on_sqlite(timed, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    recipe = {}
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"## A service on SQLite.*?```python\n(.*?)```", page, re.S)[1], recipe)
    rows = timed[:288].assign(time=timed["time"][:288].astype("datetime64[s]").astype(int))
    rows = rows.drop(columns="response_time").sort_values("time", kind="stable").values.tolist()

    def agrees(name, count):
        history = pd.DataFrame(
            [row for row in rows[:count] if row[0] == name], columns=timed.columns[:5]
        )
        expected = recipe["model"](recipe["latest_model"]()).advance(history)[name]
        found = recipe["current"](name)
        assert found.answers == len(history)
        assert found.predict("item1") == pytest.approx(expected.predict("item1"), abs=1e-5)

    for row in rows[:120]:
        recipe["record"](*row)
    recipe["retrain"]()
    first = recipe["latest_model"]()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda row: recipe["record"](*row), rows[120:240]))
    agrees("student1", 240)
    late = ["student1", "item3", "skill3", 1, rows[0][4] + 5]
    rows.insert(1, late)
    recipe["record"](*late)
    recipe["record"](*late)  # a request that was sent again
    agrees("student1", 241)
    recipe["retrain"]()
    assert recipe["latest_model"]() != first
    agrees("student2", 241)
    assert recipe["current"]("nobody").answers == 0
