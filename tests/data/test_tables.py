"""Long tables as people save them."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ktfast import KtfastError, read_log

CLEAN = """student,item,skill,correct,time,response_time
007,NA,a_b,1,2024-01-31 09:00:00,1.5
ann,q2,分数,0,2024-02-01 10:00:00,20
007,q2,分数,0,2024-01-13 08:30:00,3
ann,NA,a_b,1,2024-02-01 10:00:00,4
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text.encode(options.get("encoding", "utf-8")))
        return read_log(tmp_path / name, **options)

    return from_text


def rows(log, *columns):
    frame = log.to_frame()[list(columns)].astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


def test_answers_are_in_time_order_with_ties_in_file_order(read):
    log = read(CLEAN)
    assert rows(log, "student", "item", "correct", "response_time") == [
        ["007", "q2", 0, 3],
        ["007", "NA", 1, 1.5],
        ["ann", "q2", 0, 20],
        ["ann", "NA", 1, 4],
    ]
    assert (
        log.measures["time"][0] == pd.Timestamp("2024-01-13 08:30").timestamp() and log.notes == ()
    )


def dated(layout):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype=str, na_filter=False)
    return frame.assign(
        time=pd.to_datetime(frame["time"]).map(
            layout if callable(layout) else lambda t: t.strftime(layout)
        )
    ).to_csv(index=False)


SAVED_AS = {
    "exponents": CLEAN.replace(",1,", ",1.00E+00,").replace(",0,", ",0e0,").replace("1.5", "15e-1"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("response_time,", "response_time"),
    "title and empty rows": "Class 7, results\n\n" + CLEAN.replace("\nann", "\n\n,,,,,\n  \nann"),
    "other names": CLEAN.replace(
        "student,item,skill,correct,time", "User ID,QuestionId,KC,IS_CORRECT,Timestamp"
    ),
    "true and false": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "words": CLEAN.replace(",1,", ",Correct,")
    .replace(",0,2024-02", ",hint,2024-02")
    .replace(",0,", ",incorrect,"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "month names": dated("%b %d, %Y %H:%M"),
    "time zones": dated(lambda t: t.tz_localize("UTC").tz_convert("Asia/Tokyo").isoformat()),
    "spreadsheet day numbers": dated(
        lambda t: (t - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    ),
    "unix milliseconds": dated(lambda t: int(t.timestamp() * 1000)),
    "date and time apart": dated("%Y-%m-%d,%H:%M")
    .replace('"', "")
    .replace(",time,", ",date,time,"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_other_spellings_give_the_same_log(read, how):
    pd.testing.assert_frame_equal(read(SAVED_AS[how]).to_frame(), read(CLEAN).to_frame())


@pytest.mark.parametrize(
    "name",
    ["a.parquet", "a.xlsx", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip", "frame", "categories"],
)
def test_other_containers_give_the_same_log(read, name, tmp_path):
    frame = pd.read_csv(
        io.StringIO(CLEAN), dtype={"student": str}, na_filter=False, parse_dates=["time"]
    )
    original, source = frame.copy(), tmp_path / name
    if "." not in name:
        source = frame if name == "frame" else frame.astype("category").set_index("student")
    else:
        {"a.parquet": frame.to_parquet, "a.xlsx": frame.to_excel}.get(name, frame.to_csv)(
            source, index=False
        )
    assert read_log(source) == read(CLEAN)
    pd.testing.assert_frame_equal(frame, original)


def test_named_columns_and_encodings(read):
    text = CLEAN.replace("student,item,skill,correct", "élève,q,theme,ok")
    assert read(
        text, student="ÉLÈVE", item="q", skill="theme", correct="ok", encoding="utf-16"
    ) == read(CLEAN)
    assert read(CLEAN, item="", time="").to_frame().columns.tolist() == [
        "student",
        "item",
        "skill",
        "correct",
        "response_time",
    ]


def test_numeric_ids_in_a_frame_with_gaps():
    log = read_log(
        pd.DataFrame(
            {
                "user": [1, 1, 2],
                "skill": [3.0, np.nan, 12.0],
                "item": [7, "x", 7],
                "correct": [True, False, True],
            }
        )
    )
    assert rows(log, "student", "item", "skill") == [
        ["1", "7", "3"],
        ["1", "x", None],
        ["2", "7", "12"],
    ]
    assert "1 answers have no skill" in log.notes[-1]


@pytest.mark.parametrize("clock", [[], ["time"], ["order"]])
def test_rows_per_skill_equal_joined_cells(clock):
    joined = pd.DataFrame(
        {
            "student": "s",
            "item": list("ppqrst"),
            "skill": [["b", "a"]] * 6,
            "correct": [1, 1, 0, 1, 1, 0],
        }
    )
    joined = joined.assign(**dict.fromkeys(clock, range(6)))
    exploded = joined.explode("skill")
    log = read_log(exploded.sort_values("skill", kind="stable") if clock else exploded)
    assert len(log) == 6 and set(log.skill) == {"a~~b"} and "merged 6 rows" in log.notes[-1]
    assert log == read_log(joined) == read_log(joined.assign(skill="b; a"), skill_separator=";")
    assert len(read_log(exploded, protocol="paper")) == 12


def test_without_items_only_a_fine_clock_merges_rows():
    frame = pd.DataFrame(
        {"student": "s", "skill": list("abab"), "correct": [1, 1, 0, 0], "time": [1, 1, 2, 2]}
    )
    assert len(read_log(frame)) == 2
    assert len(read_log(frame.assign(time=1))) == len(read_log(frame.drop(columns="time"))) == 4


def test_a_time_column_that_may_hold_durations_is_not_guessed():
    frame = pd.DataFrame(
        {
            "student": np.arange(200) // 50,
            "skill": "a",
            "correct": 1,
            "time": np.random.default_rng(0).exponential(20, 200),
        }
    )
    with pytest.raises(KtfastError, match="--response-time time"):
        read_log(frame)
    assert list(read_log(frame, response_time="time").measures) == ["response_time"]
    shuffled = frame.sample(frac=1, random_state=0)
    with pytest.raises(KtfastError, match="--response-time time"):
        read_log(shuffled)
    assert read_log(frame, time="time") == read_log(shuffled, time="time")


def test_lookalike_ids_stay_apart_and_are_reported(read):
    log = read(CLEAN.replace("ann,NA", "Ann,NA"))
    assert len(log.students) == 3 and "'ann' does 'Ann'" in log.notes[0]


def test_partial_credit_and_dropped_rows_are_reported(read):
    text = "student,skill,correct\ns,a,0.5\ns,a,1\ns,a,\n,a,1\n"
    log = read(text)
    assert log.correct.tolist() == [0, 1] and read(text, pass_mark=0.5).correct.tolist() == [1, 1]
    assert all(
        any(part in note for note in log.notes)
        for part in ("partial credit", "1 rows that have no student", "1 rows that have no outcome")
    )
    assert len(read(CLEAN, first=1)) == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("student,skill,correct\n", {}, "no answers"),
        ("who,skill,correct\ns,a,1\n", {}, "no student column.*--student.*'who'"),
        (CLEAN, {"item": "task"}, "no column 'task' for --item"),
        (CLEAN, {"studnet": "x"}, "did you mean 'student'"),
        (CLEAN, {"filters": "paper"}, "no filter 'paper'"),
        (CLEAN.replace("item", "correct"), {}, "more than one column 'correct'"),
        (
            "\n" + CLEAN.replace("分数,0,2024-01", "分数,maybe,2024-01"),
            {},
            "line 5: 'maybe' in column 'correct'",
        ),
        (CLEAN.replace(",1,", ",85,"), {}, "line 2: the score 85.*--pass-mark"),
        (CLEAN + "s,q,a,1\n", {}, "line 6: 4 cells under a header of 6"),
        (CLEAN.replace("2024-01-13 08:30:00", "soon"), {}, "line 4: 'soon'.*not a date"),
        (CLEAN.replace(",20\n", ",slow\n"), {}, "line 3: 'slow'.*--response-time"),
        ("student,skill,correct,date\ns,a,1,01/02/2024\n", {}, "'01/02/2024'.*--date-order"),
        ("student,skill,correct,date\ns,a,1,13/02/2024\ns,a,1,02/13/2024\n", {}, "same order"),
    ],
)
def test_a_bad_file_gets_one_clear_message(read, text, options, message):
    with pytest.raises(KtfastError, match=message):
        read(text, **options)


def test_files_that_are_not_what_they_claim(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a", "")
        archive.writestr("b", "")
    (tmp_path / "latin.csv").write_bytes("student,skill,correct\nzoé,a,1\n".encode("cp1252"))
    expected = {
        "two.zip": "holds 2 files",
        "latin.csv": "--encoding",
        "absent.csv": "no file",
        ".": "is a folder",
    }
    for name in "a.csv.gz", "a.parquet", "a.xlsx":
        (tmp_path / name).write_text(CLEAN)
        expected[name] = "cannot read"
    for name, message in expected.items():
        with pytest.raises(KtfastError, match=message):
            read_log(tmp_path / name)


ID = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=8).filter(
    lambda text: (
        text == text.strip() and not re.search(r"~~|^-?\d+\.0+$|^\[.*\]$|\d[;|]|[;|]\d", text)
    )
)


@given(
    st.lists(
        st.tuples(
            ID,
            ID,
            ID | st.sampled_from(["NA", "null", "1.10", "007.0", "007", "1e3"]),
            st.integers(0, 1),
        ),
        min_size=1,
        max_size=8,
        unique_by=lambda row: row[1],
    )
)
def test_ids_round_trip(tmp_path_factory, answers):
    path = tmp_path_factory.mktemp("ids") / "log.csv"
    pd.DataFrame(answers, columns=["student", "item", "skill", "correct"]).to_csv(path, index=False)
    assert sorted(rows(read_log(path), "student", "item", "skill", "correct")) == sorted(
        map(list, answers)
    )


EXPORTS = {
    "ASSISTments 2009": (
        "order_id,user_id,problem_id,original,correct,skill_id,skill_name,ms_first_response,answer_text\n"
        "9,1,5,1,1,1_13,Area,2000,é\n4,1,6,0,0,,,500,x\n9,1,5,1,1,1_13,Area,2000,é\n",
        [["6", None, 0], ["5", "1~~13", 1]],
        1,
    ),
    "ASSISTments 2015": (
        "user_id,log_id,sequence_id,correct\n1,8,70,1\n1,7,71,0.6\n",
        [[None, "71", 0], [None, "70", 1]],
        1,
    ),
    "ASSISTments 2017": (
        "ITEST_id,AveCorrect,skill,problemId,startTime,timeTaken,correct\n"
        "1,.5,area,5,1100000009,3,1\n1,.5,area,5,1100000000,9,0\n",
        [["5", "area", 0], ["5", "area", 1]],
        2,
    ),
    "DataShop transactions": (
        "Anon Student Id\tTime\tProblem Name\tStep Name\tAttempt At Step\tOutcome\tKC (Single-KC)\t"
        "KC (m)\tKC Category (m)\tKC (m)\n"
        "s\t2011-09-01 10:00:00\tp\tx\t1\tHINT\tall\tb\tc\ta\ns\t2011-09-01 10:00:05\tp\tx\t2\t"
        "CORRECT\tall\tb\tc\ta\n",
        [["p / x", "a~~b", 0]],
        1,
    ),
    "DataShop student-step": (
        "Anon Student Id,Problem Name,Step Name,First Transaction Time,First Attempt,KC (F2011)\n"
        "s,p,y,10/14/11 14:52,correct,.\ns,p,x,10/14/11 14:51,incorrect,b~~a\n",
        [["p / x", "a~~b", 0], ["p / y", None, 1]],
        2,
    ),
    "KDD Cup 2010": (
        "Row\tAnon Student Id\tProblem Name\tStep Name\tCorrect First Attempt\tKC(Default)\n2\ts\t"
        "p\ty\t1\ta\n1\ts\tp\tx\t0\tb\n",
        [["p / x", "b", 0], ["p / y", "a", 1]],
        2,
    ),
    "Junyi": (
        "user_id,exercise,time_done,correct,hint_used\n1,add_2,1420714810324490,true,false\n"
        "1,add_1,1420714800000000,false,true\n",
        [["add_1", None, 0], ["add_2", None, 1]],
        1,
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_raw_exports_are_recognised(name, tmp_path):
    text, expected, after_filter = EXPORTS[name]
    (tmp_path / "export.txt").write_bytes(text.encode("latin-1"))
    log = read_log(tmp_path / "export.txt")
    assert log.source["format"] == name and rows(log, "item", "skill", "correct") == expected
    assert len(read_log(tmp_path / "export.txt", filters="paper")) == after_filter


def test_eedi_joins_its_metadata(read, tmp_path):
    (tmp_path / "q.csv").write_text('QuestionId,SubjectId\n5,"[3, 71]"\n6,[3]\n')
    (tmp_path / "a.csv").write_text(
        "AnswerId,DateAnswered\n1,2020-03-02 10:00:00.000\n2,2020-03-01 10:00:00.000\n"
    )
    text, metadata = (
        "QuestionId,UserId,AnswerId,IsCorrect\n5,1,1,1\n6,1,2,0\n",
        [tmp_path / "q.csv", tmp_path / "a.csv"],
    )
    assert rows(read(text, metadata=metadata), "item", "skill") == [["6", "3"], ["5", "3~~71"]]
    assert read(text, metadata=metadata, filters="paper").summary()["skills"] == 2
    (tmp_path / "q.csv").write_text("QuestionId,SubjectId\n5,[3]\n5,[4]\n")
    assert rows(read(text, metadata=metadata), "item", "skill") == [["6", None], ["5", "3~~4"]]
    (tmp_path / "a.csv").write_text("AnswerId,DateAnswered\n1,2020-03-02\n1,2020-03-01\n")
    with pytest.raises(KtfastError, match="line 2: '1' is listed again"):
        read(text, metadata=metadata)


def test_a_student_continues_across_tables(read, tmp_path):
    header, *lines = CLEAN.splitlines(keepends=True)
    for i in range(2):
        (tmp_path / f"{i}.csv").write_text(header + "".join(lines[2 * i : 2 * i + 2]), "utf-8")
    assert read_log([tmp_path / "0.csv", tmp_path / "1.csv"]) == read(CLEAN)
