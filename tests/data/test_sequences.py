"""Sequence files and pyKT's files."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ktfast import KtfastError, read_log

HISTORY = st.lists(
    st.tuples(st.integers(1, 30), st.integers(1, 9), st.integers(0, 1)), min_size=1, max_size=12
)


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "log.txt").write_text(text)
        return read_log(tmp_path / "log.txt", **options)

    return from_text


@given(
    st.lists(HISTORY, min_size=1, max_size=6).filter(
        lambda histories: max(map(len, histories)) > 2
    ),
    st.booleans(),
    st.sampled_from(["{length}", "{id}", "{index},{id}"]),
    st.sampled_from([",", ";", "\t", ", "]),
    st.sampled_from(["\n", "\r\n", "{}\n", "\n\n"]),
    st.sampled_from(["", "Exported answers\n"]),
)
def test_every_spelling_reads_back(
    tmp_path_factory, histories, with_items, header, separator, ending, title
):
    lines = []
    for index, history in enumerate(histories):
        lines.append(header.format(length=len(history), index=index, id=index + 500))
        lines += [",".join(map(str, column)) for column in zip(*history, strict=True)][
            not with_items :
        ]
    path = tmp_path_factory.mktemp("blocks") / "log.csv.gz"
    path.write_bytes(
        gzip.compress(
            (
                title
                + "".join(
                    line.replace(",", separator) + ending.format(separator.strip(" "))
                    for line in lines
                )
            ).encode()
        )
    )
    log = read_log(path, protocol="paper")
    items, skills, correct = zip(
        *(answer for history in histories for answer in history), strict=True
    )
    assert log.lengths.tolist() == list(map(len, histories)) and log.correct.tolist() == list(
        correct
    )
    assert list(log.skill) == list(map(str, skills))
    assert list(log.item) == list(map(str, items)) if with_items else log.item is None
    assert log.students[0] == ("1" if header == "{length}" else "500")


def test_further_skills_merge_but_further_attempts_do_not(read):
    log = read("0,9\n5,5,5,5,6,6,6\n1,2,1,2,3,3,3\n1,1,1,1,0,0,1\n")
    assert list(log.skill) == ["1~~2", "1~~2", "3", "3", "3"] and log.correct.tolist() == [
        1,
        1,
        0,
        0,
        1,
    ]


def test_students_of_different_files_stay_apart(read, tmp_path):
    read("3\n1,2,3\n1,0,1\n")
    assert read_log([tmp_path / "log.txt"] * 2).lengths.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n1,2,3\n1,0,1\n3\n4,5,6\n1,0\n", "line 6: 2 answers follow 3 skills"),
        ("3\n1,2,3\n1,0,1\n3\n4,5,6\n1,0,7\n", "line 6: the answer '7'"),
        ("3\n1,2,3\n1,0,1\n3\n4,5,6\n", "line 5: this student lacks"),
    ],
)
def test_a_broken_block_names_its_line(read, text, message):
    with pytest.raises(KtfastError, match=message):
        read(text)


def test_pykt_text_and_tables_agree(read):
    text = read("u7,3\n5,6,7\n1_2,3,3\n1,0,1\n1600000000000,1600000005000,1600000009000\nNA\n")
    table = read(
        "fold,uid,questions,concepts,responses,timestamps,selectmasks,is_repeat\n"
        '0,u7,"5,5,6","1,2,3","1,1,0","1600000000000,1600000000000,1600000005000","1,1,1","0,1,0"\n'
        '0,u7,"6,7,-1","3,3,-1","0,1,-1","1600000005000,1600000009000,-1","-1,1,-1","0,0,-1"\n'
    )
    assert (
        text == table
        and list(text.skill) == ["1~~2", "3", "3"]
        and text.measures["time"][1] == 1600000005
    )
