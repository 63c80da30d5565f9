"""Files whose rows would show a model the outcome that it is to predict."""

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast import KtfastError, read_log

pytestmark = pytest.mark.filterwarnings("ignore::ktfast.KtfastWarning")


def flips(students=100, length=30, seed=0):
    """Coin flips, some seconds apart, on items that have two skills each."""
    random, count = np.random.default_rng(seed), students * length
    item = random.integers(12, size=count)
    return pd.DataFrame(
        {
            "student": np.arange(students).repeat(length),
            "item": item,
            "skill": [[f"a{each}", f"b{each % 3}"] for each in item],
            "timestamp": 1_700_000_000 + random.integers(5, 90, count).cumsum(),
            "correct": random.integers(2, size=count),
        }
    )


def held_out_auc(data, **options):
    log = read_log(data, **options)
    return ktfast.fit(log, epochs=2, dim=16, progress=False).record["metrics"]["auc"]


def test_one_odd_row_does_not_turn_merging_off():
    rows = flips().drop(columns="item").explode("skill", ignore_index=True)
    rows.loc[1, "correct"] ^= 1
    log = read_log(rows)
    assert len(log) == 3000 and log.correct[0] == 0 and "different outcomes" in log.notes[-1]
    assert held_out_auc(rows) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("fixed_pairs", [True, False])
def test_rows_per_skill_with_neither_items_nor_clock_are_refused(fixed_pairs):
    frame = flips()[["student", "skill", "correct"]]
    if not fixed_pairs:
        random = np.random.default_rng(0)
        frame["skill"] = [random.choice(60, 2, replace=False) for _ in range(len(frame))]
    rows = frame.explode("skill")
    with pytest.raises(KtfastError, match=r"row for each skill.*--skill-rows separate"):
        read_log(rows)
    with pytest.raises(KtfastError, match="needs an item, time or order column"):
        read_log(rows, skill_rows="merge")
    assert len(read_log(rows, skill_rows="separate")) == 6000 and len(read_log(frame)) == 3000


def test_an_odd_extra_row_at_a_sub_second_time_joins_its_answer():
    rows = flips().drop(columns="item").explode("skill", ignore_index=True)
    rows["timestamp"] += 0.25
    log = read_log(pd.concat([rows, rows[:1].assign(correct=1 - rows["correct"][0])]))
    assert log.provenance.counts == {"read": 6001, "kept": 3000, "merged": 3000, "dropped": 1}


def test_rows_per_skill_with_times_of_their_own_are_refused():
    rows = flips().explode("skill", ignore_index=True)
    rows["timestamp"] = rows["timestamp"] * 1000 + rows.index % 2 + 1
    with pytest.raises(KtfastError, match="--skill-rows adjacent"):
        read_log(rows)
    assert len(read_log(rows, skill_rows="adjacent")) == 3000


def same_day_quizzes(students):
    rows = pd.MultiIndex.from_product(
        [range(students), range(1, 4), range(2), range(5)],
        names=["student", "day", "quiz", "question"],
    ).to_frame(index=False)
    return rows.assign(
        date="2024-05-1" + rows["day"].astype(str),
        topic=rows["day"] * 2 + rows["quiz"],
        correct=np.random.default_rng(0).integers(2, size=len(rows)),
    )


def test_two_quizzes_of_one_day_may_number_their_questions_alike(read):
    text = "student,date,question,topic,correct\n" + "".join(
        f"ann,2024-05-01,{each}\n" for each in ("1,add,1", "2,add,0", "1,sub,1", "2,sub,1")
    )
    assert read(text).correct.tolist() == [1, 0, 1, 1]
    assert len(read_log(same_day_quizzes(100))) == 3000
    assert held_out_auc(same_day_quizzes(100)) == pytest.approx(0.5, abs=0.06)


def test_outcomes_refuse_a_decision_but_never_change_it():
    agreeing = same_day_quizzes(10).assign(correct=lambda rows: rows["question"] % 2)
    with pytest.raises(KtfastError, match=r"nearly all have the same outcome.*--skill-rows merge"):
        read_log(agreeing)
    assert [len(read_log(agreeing, skill_rows=each)) for each in ("merge", "separate")] == [
        150,
        300,
    ]
    differing = flips(4).explode("skill").assign(correct=np.arange(240) % 2)
    with pytest.raises(KtfastError, match=r"row 1: .* 120 have another outcome.*--skill-rows"):
        read_log(differing)


def test_skills_may_come_before_items(read, column):
    log = read("4\n7,7,8,8\n20,21,22,23\n1,0,0,1\n3\n8,7,7\n24,25,20\n0,1,1\n")
    assert len(log) == 7 and set(log.skill) == {"7", "8"} and len(set(log.item)) == 6
    unclear = "\n".join(["30", *(",".join(str(i % n) for i in range(30)) for n in (20, 30, 2))])
    with pytest.raises(KtfastError, match="--line-order"):
        read(unclear)
    assert column(read(unclear, line_order="skills-first"), "item")[-1] == "29"


@pytest.mark.parametrize("name", ["date", "answered_at"])
def test_a_date_orders_answers_and_the_time_taken_does_not(name):
    frame = flips().drop(columns=["timestamp", "skill"])
    frame[name] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index % 30, "D")).astype(str)
    frame["time"] = np.random.default_rng(1).lognormal(3.6 - 0.7 * frame["correct"], 0.5).round()
    log = read_log(frame.sort_values(name, kind="stable"))
    assert log.source["time"] == name and log.correct.tolist() == frame["correct"].tolist()
    assert log.provenance.unused == ("time",)


def test_minutes_and_seconds_beside_a_date_are_not_taken_for_a_time_of_day():
    frame = flips(10).drop(columns="skill").assign(date="2024-01-01")
    frame["time"] = pd.to_datetime(frame.pop("timestamp") * 37 % 200, unit="s").dt.strftime("%T")
    with pytest.raises(KtfastError, match="how long it took; pass --time date"):
        read_log(frame)


def test_exact_duplicates_are_dropped_on_a_fine_clock_and_refused_on_a_coarser_one():
    frame = flips().drop(columns="skill")
    doubled = frame.loc[frame.index.repeat(1 + (frame.index % 20 == 0))]
    log = read_log(doubled.assign(timestamp=doubled["timestamp"] * 1000 + 123))
    assert log.correct.tolist() == frame["correct"].tolist()
    assert log.notes == ("dropped 150 rows that duplicate an earlier row",)
    with pytest.raises(KtfastError, match="--duplicates drop"):
        read_log(doubled)
    assert read_log(doubled, duplicates="drop") == read_log(frame)
    assert len(read_log(doubled, duplicates="keep")) == 3150


def quizzes(students=100):
    """Three questions at a time, all right or all wrong."""
    frame = flips(students, 8)[["student", "timestamp", "correct"]]
    return frame.assign(item=[["a", "b", "c"]] * len(frame)).explode("item").reset_index(names="go")


def test_bundles_come_from_a_column_or_a_sub_second_time():
    frame, expected = quizzes(), [False, True, True] * 800
    fine = frame.assign(timestamp=frame["timestamp"] + 0.25)
    for log in (
        read_log(fine),
        read_log(frame, bundle="go"),
        read_log(frame, bundle="timestamp"),
        read_log(frame, ties="together"),
        read_log(read_log(fine).to_frame().drop(columns="time")),
    ):
        assert log.together.tolist() == expected
    assert read_log(fine, ties="sequence").together is None
    assert held_out_auc(fine) == pytest.approx(0.5, abs=0.1)


def test_ties_on_a_coarse_clock_are_a_sequence_unless_outcomes_contradict_it():
    frame = quizzes()
    with pytest.raises(KtfastError, match="--ties together"):
        read_log(frame)
    independent = frame.assign(correct=np.random.default_rng(0).integers(2, size=len(frame)))
    assert read_log(independent).together is None


def test_a_bundle_stays_whole_among_other_answers_of_its_moment(read, column):
    rows = ["a,1,5", "b,2,5", "c,1,5", "d,1,6"]
    log = read("student,correct,item,bundle,timestamp\n" + "".join(f"s,1,{r}\n" for r in rows))
    assert column(log, "item") == list("acbd") and log.together.tolist() == [0, 1, 0, 0]


def test_a_kdd_cup_log_is_in_order_of_first_attempts():
    """Its rows are in order of the steps' ends, so a step that went wrong comes late."""
    frame = pd.DataFrame(
        {
            "Row": [1, 2, 3],
            "Anon Student Id": "a",
            "Problem Name": "p",
            "Step Name": ["second", "third", "first"],
            "First Transaction Time": [f"2005-09-09 12:24:{each}.0" for each in (20, 30, 10)],
            "Correct First Attempt": [1, 1, 0],
            "KC(Default)": "k",
        }
    )
    read = ktfast.read_log(frame).to_frame()
    assert read["correct"].tolist() == [0, 1, 1] and read["time"].is_monotonic_increasing


def by_day(frame):
    days = pd.to_timedelta(frame.index % 30 // 10, "D")
    return frame.drop(columns="timestamp").assign(date=pd.Timestamp("2024-01-01") + days)


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    ("clock", "keys"),
    [(False, []), (False, ["skill"]), (True, []), (True, ["date"])],
)
def test_a_file_sorted_by_outcome_is_refused(clock, keys, ascending):
    frame = by_day(flips().assign(item=range(3000), skill=np.arange(3000) % 2))
    frame = frame if clock else frame.drop(columns="date")
    rows = frame.sort_values([*keys, "correct"], ascending=ascending, kind="stable")
    with pytest.raises(KtfastError, match=r"sorted by outcome.*--file-order"):
        read_log(rows)
    assert len(read_log(rows, file_order="oldest-first")) == len(read_log(frame)) == 3000


def test_sorting_by_outcome_does_no_harm_where_a_clock_restores_the_order():
    frame = flips()
    assert read_log(frame.sort_values(["student", "correct"])) == read_log(frame)


def test_trying_until_the_first_success_is_not_sorting():
    tries = pd.DataFrame({"student": np.arange(2000) // 5, "skill": "add"})
    assert len(read_log(tries.assign(correct=tries.index % 5 == 4), duplicates="keep")) == 2000


def test_a_shuffled_file_with_dates_and_no_items_is_refused():
    rows = by_day(flips()).drop(columns="item").explode("skill").sample(frac=1, random_state=0)
    with pytest.raises(KtfastError, match=r"scattered.*--ties together"):
        read_log(rows)
    assert held_out_auc(rows, ties="together") == pytest.approx(0.5, abs=0.06)
    assert len(read_log(rows, ties="sequence")) == 6000
