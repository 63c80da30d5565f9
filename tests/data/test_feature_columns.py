"""Reading features and items' vectors."""

import inspect
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from ktfast import KtfastError, read_log
from ktfast.data.options import ReadOptions

FRAME = pd.DataFrame(
    {
        "student": ["b", "b", "b", "a"],
        "order": [2, 2, 1, 1],
        "item": ["q1", "q1", "q2", "q1"],
        "skill": ["x", "y", "x", "x"],
        "correct": [1, 1, 0, 0],
        "load": [1.5, 9, None, -3],
        "mode": ["exam", "exam", "quiz", None],
        "timed": [True, True, False, None],
        "room": [7, 7, 12, 7],
        "duration": [3, 3, 4, 5],
    }
)
DECLARED = {"features": ["load", "timed", "room"], "after_features": "mode", "categorical": "room"}
VECTORS = {"q1": [1.0, 2.0], "q2": [3.0, 4.0]}


def test_features_follow_their_answers_in_any_kind_of_file(tmp_path):
    log = read_log(FRAME, **DECLARED)
    np.testing.assert_array_equal(log.measures["load"], [-3, np.nan, 1.5])
    np.testing.assert_array_equal(log.measures["timed"], [np.nan, 0, 1])
    assert log.measures["room"].tolist() == ["7", "12", "7"]
    assert log.take([1]).to_frame()["mode"].tolist() == ["quiz", "exam"]
    assert [note for note in log.notes if "first row" in note] == [
        "1 rows have another 'load' than their answer's first row, whose value is used"
    ]
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    FRAME.to_parquet(tmp_path / "a.parquet")
    for data in tmp_path / "a.csv", tmp_path / "a.parquet", [FRAME[:3], FRAME[3:]]:
        assert read_log(data, **DECLARED) == log


def test_the_digest_covers_values_declarations_and_vectors():
    logs = [
        read_log(FRAME),
        read_log(FRAME, features="mode"),
        read_log(FRAME, after_features="mode"),
        read_log(FRAME.assign(mode="quiz"), features="mode"),
        read_log(FRAME, item_features=VECTORS),
        read_log(FRAME, item_features=VECTORS | {"q2": [3, 5]}),
    ]
    assert len({log.digest for log in logs}) == len(logs)


def test_a_table_of_vectors_in_each_form(tmp_path):
    expected = read_log(FRAME, item_features=VECTORS)
    assert expected.item_vectors.values.tolist() == [[1, 2], [3, 4]]
    wide = pd.DataFrame(VECTORS).T
    lists = pd.DataFrame({"question_id": ["q2", "q1"], "embedding": [[3, 4], [1, 2]]})
    wide.to_csv(tmp_path / "wide.csv")
    lists.to_parquet(tmp_path / "lists.parquet")
    for table in wide, lists, tmp_path / "wide.csv", str(tmp_path / "lists.parquet"):
        assert read_log(FRAME, item_features=table) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "lode"}, "no column 'lode'"),
        ({"features": "load", "after_features": "load"}, "in both"),
        ({"features": "correct"}, "known only after"),
        ({"features": "duration"}, "read as --response-time"),
        ({"features": "skill"}, "cannot be called"),
        ({"categorical": "room"}, "not a feature"),
        ({"item_features": {"z": [1]}}, "no item of"),
        ({"item_features": {"q1": [1], "q2": [1, 2]}}, "has 1 numbers"),
        ({"item_features": {"q1": [np.inf]}}, "not finite"),
        ({"item_features": VECTORS, "item": ""}, "no items"),
        ({"item_features": pd.DataFrame({"item": ["q1", "q1"], "a": [1, 2]})}, "again"),
        ({"item_features": pd.DataFrame({"item": ["q1"], "text": ["Add"]})}, "not a number"),
        ({"item_features": pd.DataFrame({"a": [1, 2]})}, "no column of items"),
        ({"item_features": np.eye(2)}, "must be a path"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(KtfastError, match=message):
        read_log(FRAME, **options)


def test_a_stray_word_among_numbers_is_refused():
    with pytest.raises(KtfastError, match=r"'1O'.*--categorical"):
        read_log(FRAME.assign(load=["1", "2", "3", "1O"]), features="load")


def test_a_feature_that_gives_outcomes_away_is_refused(answers):
    random, correct = np.random.default_rng(0), answers["correct"]
    noise = random.random(len(answers))
    for leak in (
        correct + noise / 2,
        np.where(correct ^ (noise < 0.02), "up", "down"),
        np.where(correct, np.nan, noise),
        (1 - correct) * (noise < 0.3),  # only ever after a wrong answer
    ):
        frame = answers.assign(x=leak)
        with pytest.raises(KtfastError, match="gives outcomes away"):
            read_log(frame, features="x")
        assert read_log(frame, features="x", trusted="x").features["x"].before
    for honest in correct + random.normal(size=len(answers)), answers.index.astype(str) + "th":
        assert read_log(answers.assign(x=honest), features="x").features["x"].before


def test_every_option_is_a_documented_keyword():
    for each in fields(ReadOptions):
        assert inspect.signature(read_log).parameters[each.name].annotation == each.type
        assert f"\n    {each.name}: " in read_log.__doc__
