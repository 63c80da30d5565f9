"""Files that could be read in a wrong way with no error."""

import io

import numpy as np
import pandas as pd
import pytest

from ktfast import KtfastError, KtfastWarning, read_log

pytestmark = pytest.mark.filterwarnings("ignore::ktfast.KtfastWarning")
PLAIN = "student,item,correct\nann,10,1\nann,11,0\nbob,10,0\n"


@pytest.mark.parametrize("later", ["fine", 'was 7"', '"quoted"'])
def test_a_stray_quote_is_refused_by_its_line(read, later):
    text = (
        f'student,item,correct,remark\ns,a,1,ok\ns,b,0,"2 feet\ns,c,1,ok\nt,a,0,{later}\nt,b,1,\n'
    )
    with pytest.raises(KtfastError, match="line 3: a cell opens with a quote"):
        read(text)


def test_a_quoted_cell_may_span_lines(read):
    log = read('student,item,correct,remark\ns,a,1,"so\nwell, well, well, ""well"""\ns,b,0,5"\n')
    assert log.correct.tolist() == [1, 0] and log.provenance.counts["read"] == 2


def test_every_row_is_accounted_for_and_keeps_its_place(write):
    text = "student,item,skill,correct\ns,a,x,1\n  \n\ns,a,y,1\n,b,x,1\ns,b,x,\n,,\ns,c,x,0\n"
    with pytest.warns(KtfastWarning) as shown:
        log = read_log(write("log.csv", text))
    assert log.provenance.counts == {"read": 8, "kept": 2, "merged": 1, "dropped": 5}
    assert log.rows.tolist() == [0, 7] and tuple(str(each.message) for each in shown) == log.notes
    assert {each.filename for each in shown} == {__file__}


def test_minus_one_is_no_response_only_beside_zeros(read):
    text = "user_id,skill_name,correct\ns,add,1\ns,add,-1\ns,add,0\nt,add,-1\nt,add,1\n"
    assert read(text).correct.tolist() == read(text, pass_mark=0.5).correct.tolist() == [1, 0, 1]
    assert read(text, pass_mark=1, no_response="").correct.tolist() == [1, 0, 0, 0, 1]
    signs = text.replace(",0", ",-1")
    with pytest.raises(KtfastError, match=r"line 3: .*--no-response=-1.*--pass-mark"):
        read(signs)
    assert len(read(signs, pass_mark=1)) == 5 and len(read(signs, no_response=-1)) == 2


def test_metadata_joins_on_the_item_and_inspect_shows_how(write, cli, column):
    data = write(
        "log.csv", "id,student_id,question_id,correct,response_ms\n1,s,12,1,5\n2,s,10,0,5\n"
    )
    meta = write("meta.csv", "id,question_id,skill\n1,10,fractions\n2,12,ratios\n")
    assert column(read_log(data, metadata=meta), "skill") == ["ratios", "fractions"]
    shown = " ".join(cli("inspect", data, "--metadata", meta).out.split())
    for fact in "meta.csv on question_id", "response_ms (ms)", "unused id", "2 = 2 kept + 0 merged":
        assert fact in shown

    meta.write_text("id,skill\n10,fractions\n12,ratios\n1,decimals\n")
    with pytest.raises(KtfastError, match=r"shares only 'id'.*--join-on"):
        read_log(data, metadata=meta)
    joined = read_log(data, metadata=meta, join_on="question_id=id")
    assert column(joined, "skill") == ["ratios", "fractions"]


def test_a_join_that_matches_nothing_is_refused_and_a_partial_one_noted(read):
    with pytest.raises(KtfastError, match=r"no row of .* like '10', '11', and theirs 'q10'"):
        read(PLAIN, meta="item,skill\nq10,a\nq11,b\n")
    assert (
        "1 rows, such as those of '11', have no" in read(PLAIN, meta="item,skill\n10,a\n").notes[0]
    )


def test_a_whole_number_is_one_id_however_it_is_written(read, column):
    floats = PLAIN.replace("10,1", "10.0,1").replace("11", "11.00")
    assert read(floats) == read(PLAIN)
    assert column(read(PLAIN, meta="item,skill\n10.0,3.0~~4\n11.0,4.0\n"), "skill")[:2] == [
        "3~~4",
        "4",
    ]
    with pytest.raises(KtfastError, match="lost its last digits"):
        read_log(pd.DataFrame({"student": [2.0**60, np.nan], "item": "a", "correct": 1}))


@pytest.mark.parametrize(
    "meta",
    [
        "item,parts,rates\n10,1,1\n11,0,1\n",
        ",parts,rates\n10,TRUE,TRUE\n11,,TRUE\n",
        "question_id,skill\n10,parts\n11,rates\n10,rates\n",
    ],
)
def test_q_matrices(read, column, meta):
    assert column(read(PLAIN, meta=meta), "skill") == ["parts~~rates", "rates", "parts~~rates"]


@pytest.mark.parametrize(
    ("cells", "skills"),
    [
        (["1;2", "3;2", "2; 1"], ["1~~2", "2~~3", "1~~2"]),
        (["a;b", "b;c", "c;a"], ["a~~b", "b~~c", "a~~c"]),
        (["add|sub", "add", "sub"], ["add~~sub", "add", "sub"]),
        (["[1]", "[2, 1]", "[1 2]", "[]"], ["1", "1~~2", "1~~2", None]),
        (["['a, b', 'c']", '["c"]'], ["a, b~~c", "c"]),
        (["Angles, acute", "Angles", "Add; then check", "[x] 1", "1,234", "3_1"], None),
    ],
)
def test_lists_of_skills_are_split_and_names_are_not(column, cells, skills):
    frame = pd.DataFrame(
        {"user": "s", "item": range(len(cells)), "knowledge_code": cells, "score": 1}
    )
    assert column(read_log(frame), "skill") == (skills or cells)
    assert column(read_log(frame, skill_separator="~~"), "skill") == cells


def test_the_column_that_tells_rows_apart_wins(read):
    constant = read("user_id,question_id,item_id,correct\ns,a,0,1\ns,b,0,1\n")
    assert constant.source["item"] == "question_id" and "'item_id' does not" in constant.notes[0]
    namesakes = read("Student,Student ID,Question,Correct\nAnn,1,a,1\nAnn,2,a,0\n")
    assert namesakes.students.tolist() == ["1", "2"]
    objectives = read("StudentId,ObjectiveId,QuestionId,IsCorrect\ns,o1,a,True\ns,o2,b,False\n")
    assert objectives.summary()["skills"] == 2


def test_datashop_without_attempts_or_saved_again_by_pandas(read, column):
    log = read(
        "Anon Student Id\tProblem Name\tStep Name\tOutcome\tKC (Default)\ns\tp\tx\tHINT\ta\n"
    )
    assert column(log, "item") == ["p / x"] and column(log, "skill") == ["a"]
    text = (
        "Anon Student Id,Problem Name,Step Name,Attempt At Step,Outcome,KC (M),KC (M).1\n"
        "s,p,,,,,\ns,p,x,1.0,CORRECT,a,b\ns,p,y,1.0,INCORRECT,c,d\ns,p,y,2.0,CORRECT,c,d\n"
    )
    assert column(read(text), "skill") == ["a~~b", "c~~d"]
    assert read(text) == read_log(pd.read_csv(io.StringIO(text)))


def test_retries_keep_their_order_in_a_file_with_the_newest_first(read, write):
    rows = ["s,z,1,10:00", "s,a,0,10:02", "s,a,0,10:02", "s,a,1,10:02", "s,b,1,10:05"]
    rows = [row.replace("10:", "2024-03-01 10:") + "\n" for row in rows]
    header = "student,item,correct,timestamp\n"
    forwards, backwards = (header + "".join(each) for each in (rows, rows[::-1]))
    assert read(backwards) == read(forwards) and read(backwards).correct.tolist() == [1, 0, 0, 1, 1]
    both = read_log([write("a.csv", forwards), write("b.csv", backwards.replace("\ns,", "\nt,"))])
    assert both.correct.tolist() == [1, 0, 0, 1, 1] * 2
    assert read(backwards, time="", file_order="newest-first") == read(forwards, time="")


def test_an_order_that_restarts_does_not_interleave_quizzes(read, column):
    text = "student,order,item,correct\ns,1,a,0\ns,2,b,0\ns,1,c,1\ns,2,d,1\n"
    assert column(read(text), "item") == list("abcd")
    assert column(read(text, order="order"), "item") == list("acbd")
    with pytest.raises(KtfastError, match=r"line 4: .*--order order.*--order ''"):
        read(text, item="", skill="item")


@pytest.mark.parametrize(
    ("name", "value", "options", "seconds"),
    [
        ("elapsed_time", 21000, {}, 21),
        ("elapsed_time", 21, {}, 21),
        ("responseTimeMS", 800, {}, 0.8),
        ("durationms", 800, {}, 0.8),
        ("duration", 800, {"response_time_unit": "ms"}, 0.8),
        ("duration", 21000, {"response_time_unit": "s"}, 21000),
        ("took (sec)", 21000, {"response_time": "took (sec)"}, 21000),
    ],
)
def test_response_time_units(read, name, value, options, seconds):
    log = read(f"student,item,correct,{name}\ns,a,1,{value}\n", **options)
    assert log.measures["response_time"].tolist() == [pytest.approx(seconds)]


@pytest.mark.parametrize("scales", [(1, 1000, 1), (1000, 1, 1000)])
def test_a_time_in_another_unit_is_refused_by_its_line(read, scales):
    rows = [f"s,a,1,{(1_700_000_000 + i) * scale}\n" for i, scale in enumerate(scales)]
    with pytest.raises(KtfastError, match=r"line 3: .* not in the same unit"):
        read("student,item,correct,timestamp\n" + "".join(rows))


@pytest.mark.parametrize("times", [[5.5] * 4, [5, 5, 9, 9]])
def test_a_clock_that_never_moves_is_no_clock(times):
    frame = pd.DataFrame({"student": [1, 1, 2, 2], "item": list("abab"), "correct": 1})
    assert read_log(frame.assign(timestamp=times)) == read_log(frame)


def test_files_of_one_log_settle_each_others_dates(write):
    files = [
        write(f"{i}.csv", f"student,item,correct,date\ns,a,1,{date}\n")
        for i, date in enumerate(["02/03/2024", "13/03/2024"])
    ]
    assert np.diff(read_log(files).measures["time"]).tolist() == [11 * 86400]


def test_flags_about_students_are_no_q_matrix(read):
    log = read(PLAIN, meta="student,bilingual,new\nann,1,0\nbob,0,1\n")
    assert log.skill is None and "adds no column that is used" in log.notes[0]
