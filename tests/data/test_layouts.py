"""Layouts other than a long table, and files that are refused."""

import gzip
import io

import openpyxl
import pandas as pd
import pytest

from ktfast import KtfastError, read_log

pytestmark = pytest.mark.filterwarnings("ignore::ktfast.KtfastWarning")
WIDE = "student,Q1,Q2,Q3\nann,1,0,1\nbob,0,,1\ncy,1,1,NA\n"


@pytest.mark.parametrize(
    ("text", "students"),
    [
        (WIDE, ["cy", "ann", "bob"]),
        (WIDE.replace("student", ""), ["cy", "ann", "bob"]),
        ("Quiz 1\n" + WIDE.replace(",", ";"), ["cy", "ann", "bob"]),
        ("student,Q1,Q2,Q3,Class,Total\n1,1,0,1,7b,2\n2,0,,1,7b,1\n3,1,1,,7c,2\n", ["1", "2", "3"]),
        ("Q1,Q2,Q3\n1,0,1\n0,,1\n1,1,NA\n", ["1", "2", "3"]),
    ],
)
def test_a_response_matrix(read, text, students):
    log = read(text)
    assert log.students.tolist() == students and set(log.item) == {"Q1", "Q2", "Q3"}
    assert log.provenance.counts == {"read": 9, "kept": 7, "merged": 0, "dropped": 2}
    assert log.correct.sum() == 5 and sorted(log.lengths) == [2, 2, 3]


def test_a_matrix_takes_a_q_matrix_and_a_pass_mark(read):
    assert read(WIDE, meta="item,a,b\nQ1,1,0\nQ2,1,1\nQ3,0,1\n").summary()["skills"] == 2
    assert read_log(pd.read_csv(io.StringIO(WIDE), index_col="student")) == read(WIDE)
    with pytest.raises(
        KtfastError, match=r"line 2: .* under 'Q1'; remove that column.*--pass-mark"
    ):
        read(WIDE.replace(",1", ",5"))
    assert read(WIDE.replace(",1", ",5"), pass_mark=3) == read(WIDE)


def test_riiid(read, column):
    text = (
        "timestamp,user_id,content_id,content_type_id,task_container_id,answered_correctly\n"
        "0,1,7,0,0,1\n30000,1,8,1,1,-1\n90000,1,8,0,2,1\n90000,1,9,0,2,0\n0,2,7,0,0,0\n"
    )
    log = read(
        text, meta="question_id,bundle_id,correct_answer,tags\n7,7,2,5 6\n8,8,1,6\n9,8,1,4\n"
    )
    assert column(log, "skill") == ["5~~6", "6", "4", "5~~6"]
    assert column(log, "time") == [0, 90, 90, 0] and log.together.tolist() == [0, 0, 1, 0]
    assert "dropped 1 rows that are lectures" in log.notes


def test_ednet_has_a_file_for_each_student_and_a_key(write, column, tmp_path):
    header = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
    files = [
        write("u1.csv", header + "1600000000000,1,q1,a,900\n1600000030000,2,q2,c,700\n"),
        write("u2.csv", header + "1600000000000,1,q1,d,900\n1600000004000,1,q2,B,900\n"),
    ]
    key = write("questions.csv", "question_id,correct_answer,tags\nq1,a,1;2\nq2,b,-1\n")
    log = read_log(files, metadata=key)
    assert log.students.tolist() == ["u1", "u2"] and log.correct.tolist() == [1, 0, 0, 1]
    assert column(log, "skill") == ["1~~2", None] * 2 and log.together.tolist() == [0, 0, 0, 1]
    assert log.measures["response_time"][0] == pytest.approx(0.9)
    assert read_log(tmp_path, metadata=key) == log
    with pytest.raises(KtfastError, match=r"no key column.*--metadata"):
        read_log(files)


def test_options_name_an_answer_and_its_key(read):
    text = "user;asked;chosen\ns;7;7\ns;8;9\nt;7;\n"
    with pytest.raises(KtfastError, match="--answer and --key"):
        read(text)
    log = read(text, item="asked", key="asked", answer="chosen")
    assert log.correct.tolist() == [1, 0] and log.provenance.counts["dropped"] == 1


def test_pyedmine(read, column):
    text = (
        "user_id,seq_len;question_seq,correctness_seq,time_seq,mask_seq\n"
        "0\n3\n4,5,6\n1,0,1\n1600000000,1600000060,1600000120\n1,1,1\n"
        "1\n2\n5,6,0\n0,1,0\n1600000300,1600000400,0\n1,1,0\n"
    )
    log = read(text, "log.txt")
    assert log.lengths.tolist() == [3, 2] and column(log, "time")[-1] == 1600000400
    with pytest.raises(KtfastError, match="student at line 8: 2 correctness_seq for 3"):
        read(text.replace("0,1,0", "0,1"), "log.txt")
    with pytest.raises(KtfastError, match="student at line 8: some of the 6 lines"):
        read(text.removesuffix("1,1,0\n"), "log.txt")


@pytest.mark.parametrize("lines", [True, False])
def test_json_records(read, lines):
    frame = pd.DataFrame(
        {"student": ["007", 7], "item": "q", "skill": [["a", "b"], ["a"]], "correct": [True, False]}
    )
    text = frame.assign(context=[{"page": 1}] * 2).to_json(orient="records", lines=lines)
    assert read(text, "log.jsonl" if lines else "log.json") == read_log(frame)


@pytest.mark.parametrize(
    "text",
    [
        '{"subject_id": "s", "responses": {"a": 0, "b": 1}}\n',
        "[[1, 0], [2, 1]]\n[[2, 0]]\n",
        '[{"actor": {"name": "s"}, "object": {"id": "q"}, "result": {"success": true}}]',
        '{\n "answers": [\n  {"student": "s", "item": "q", "correct": 1}\n ]\n}',
    ],
)
def test_nested_json_is_refused_with_what_is_read(read, text):
    with pytest.raises(KtfastError, match=r"nested JSON.* not read.*flat record"):
        read(text, "log.json")


@pytest.mark.parametrize(
    "text",
    [
        "student,item,correct\ns,a,1\ns,b,1\nTotal,,2\n",
        "student,item,correct\ns,a,1\ns,b,0\nAverage:,,0.5\n\n",
        "student,item,correct\ns,a,1\ns,b,0\nTotal 2 rows\n",
        "date,student,item,correct\n2024-01-01,s,a,1\n2024-01-02,s,b,1\nTotal,1,2,2\n",
        "student,item,correct\ns,a,1\ns,b,1\nAll of 7b,,2\n",
        "student,Q1,Q2\ns,1,1\nt,1,0\nTotal,2,1\n",
    ],
)
def test_a_totals_row_is_named(read, text):
    with pytest.raises(KtfastError, match=r"line 4.*totals row"):
        read(text)


def workbook(path, **cells):
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


def test_an_empty_workbook(tmp_path, write):
    for path in workbook(tmp_path / "blank.xlsx"), write("nothing.xlsx", ""):
        with pytest.raises(KtfastError, match="is empty"):
            read_log(path)


@pytest.mark.parametrize(
    ("stray", "message"), [("XFD1048576", "limit is 10,000"), ("ZZ99999", "50,000,000 cells")]
)
def test_a_stray_cell_far_away(tmp_path, stray, message):
    cells = {"A1": "student", "B1": "item", "C1": "correct", "A2": "s", "B2": "a", "C2": 1}
    with pytest.raises(KtfastError, match=message):
        read_log(workbook(tmp_path / "log.xlsx", **cells, **{stray: "x"}))


def test_too_many_columns(read):
    names = "".join(f",c{i}" for i in range(19_997))
    with pytest.raises(KtfastError, match="20,000 columns, and the limit is 10,000"):
        read(f"student,item,correct{names}\ns,a,1{',' * 19_997}\n")


def test_too_long_a_line(read, tmp_path):
    with pytest.raises(KtfastError, match=r"line 3: .* limit of 8 MB"):
        read("student,item,correct\ns,a,1\ns," + "x" * 20_000_000 + ",1\n")
    (tmp_path / "endless.csv.gz").write_bytes(gzip.compress(b"x" * (1 << 20)) * 4000)
    with pytest.raises(KtfastError, match=r"line 1: .* limit of 8 MB"):
        read_log(tmp_path / "endless.csv.gz")
    assert len(read("student,item,correct,essay\ns,a,1," + "x" * 7_000_000 + "\ns,b,1,\n")) == 2
    assert len(read("20000\n" + ("1," * 19_999 + "1\n") * 2)) == 20_000
