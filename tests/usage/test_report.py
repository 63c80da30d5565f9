"""The report's figures against `mastery`, and the page itself in Chromium where there is one."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast.inference import mastery, moments, report
from ktfast.inference.report import advice, practice, quality

pytestmark = pytest.mark.xdist_group("report")
DAY, START = 86_400, 1_700_000_000
ODD_IDS = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "<!--<script>",
    "{{ 7 * 7 }}",
    "=1+1",
    "007",
    "7",
    "$x$",
    "שלום 12",
    "🙂",
    "long" * 200,
]


@pytest.fixture(scope="module")
def course():
    """Students 1 to 9 stop early and have few skills. The others answer for 48 days."""
    frame = ktfast.simulate(students=60, items=48, skills=12).answers
    number = frame["student"].str.removeprefix("student").astype(int)
    frame["time"] = START + frame["order"] * DAY + number
    frame = frame[(number > 9) | (frame["order"] <= number)]
    for kind in "student", "skill":
        odd = {f"{kind}{i + 2}": name for i, name in enumerate(ODD_IDS)}
        frame[kind] = ["~~".join(odd.get(x, x) for x in cell.split("~~")) for cell in frame[kind]]
    return frame[["student", "item", "skill", "correct", "time"]]


@pytest.fixture(scope="module")
def timed(course):
    return ktfast.fit(course, epochs=1, split="time", progress=False)


def advise(tracer, data, at=None):
    return advice.advise(tracer, *moments.until(tracer, tracer.read(data), at))


def by_name(tracer, found):
    students = found.students["name"].loc[found.pairs["student"]]
    return found.pairs.set_index([students, tracer.vocabulary.skills[found.pairs["skill"]]])


def expected(tracer, data, at=None):
    rows = mastery.mastery(tracer, tracer.read(data), at=at)
    return rows.astype({"student": str, "skill": str}).set_index(["student", "skill"])


@pytest.mark.parametrize("at", [None, START + 30 * DAY + 20])
def test_chances_are_those_of_mastery_in_any_batches(timed, course, at, monkeypatch):
    monkeypatch.setattr(practice, "CELLS_AT_ONCE", 100)
    found, rows = by_name(timed, advise(timed, course, at)), expected(timed, course, at)
    assert sorted(found.index) == sorted(rows.index[rows["answers"] > 0])
    for name in "probability", "answers", "mastered":
        np.testing.assert_allclose(found[name], rows.loc[found.index, name], atol=1e-5)


def test_progress_is_over_the_latest_answers(timed, course):
    own = course[course["student"] == "student20"]
    found = by_name(timed, advise(timed, course)).loc["student20"]
    earlier = expected(timed, own[:-20], int(course["time"].max())).loc["student20"]
    latest = sorted(set(own["skill"][-20:].str.split("~~").explode()))
    assert sorted(found["before"].dropna().index) == latest
    np.testing.assert_allclose(found["before"][latest], earlier["probability"][latest], atol=1e-5)
    each = own.assign(skill=own["skill"].str.split("~~")).explode("skill").groupby("skill")
    for skill, correct in each["correct"]:
        assert found["right"][skill] == correct.sum()
        assert found["outcomes"][skill] == int("".join(map(str, correct[-8:])), 2)


def test_the_rules_are_as_the_page_states_them(timed, course):
    found, rows = advise(timed, course), expected(timed, course)
    judged = rows["answers"] >= 3
    weak = judged & (rows["probability"] < 0.5)
    students = found.students.set_index("name")
    assert students["needs_help"].to_dict() == weak.groupby("student").sum().to_dict()
    assert students["away"].sum() == 9
    in_need = students[: (students["needs_help"] > 0).sum()]
    ranks = list(zip(in_need["away"], -in_need["needs_help"], strict=True))
    assert in_need["needs_help"].all() and ranks == sorted(ranks)

    skills, counts = timed.vocabulary.skills, weak.groupby("skill").sum()
    revisit = (counts >= 2) & (4 * counts >= judged.groupby("skill").sum())
    assert revisit.any()
    assert found.skills["revisit"].sort_index().tolist() == revisit[skills].tolist()
    order = mastery.to_practise(rows.loc["student20"].query("answers > 0")).index.tolist()
    assert by_name(timed, found).loc["student20"].index[: len(order)].tolist() == order


def test_the_work_follows_what_was_practised(monkeypatch):
    monkeypatch.setattr(practice, "CELLS_AT_ONCE", 1000)
    students, skills = np.arange(500).repeat(10), np.arange(5000)
    batches = list(practice._batches(students, skills))
    assert np.array_equal(np.concatenate([skills[each] for each in batches]), skills)
    assert {len(set(students[each])) * len(skills[each]) for each in batches} == {1000}


def test_what_cannot_be_shown_is_refused(timed, course, tmp_path, monkeypatch):
    log, path = timed.read(course), tmp_path / "report.html"
    monkeypatch.setattr(report.page, "MOST_STUDENTS", 1)
    monkeypatch.setattr(practice, "MOST_ROWS", 100)
    for message, keywords in {
        "no student 'nobody'": {"students": ["nobody"]},
        "at most 1 students": {"students": ["7", "007"]},
        "'student60' had given no answer": {"students": ["student60"], "at": START + DAY + 5},
        "no answer had been given": {"at": START},
        "the limit is 100;": {},
    }.items():
        with pytest.raises(ktfast.KtfastError, match=message):
            report.write(timed, log, path, **keywords)
    assert not path.exists()


def test_one_student_on_unseen_skills(tracer, answers, tmp_path):
    tracer.report(answers[:5].assign(skill="new"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "too early to tell" in page and 'trained on (5 answers): <bdi class="id">new<' in page
    data = json.loads(re.search('id="data">(.*?)</script>', page)[1])
    assert data["students"]["chance"] == [None] and data["skills"]["practised"] == [0] * 4


def test_one_answer_judges_an_item_that_stands_in_for_a_skill(answers):
    data = answers.drop(columns="skill")
    pairs = advise(ktfast.fit(data, "irt", epochs=1, progress=False), data).pairs
    assert len(pairs) == len(data) and pairs["needs_help"].any()
    assert pairs["needs_help"].equals(pairs["probability"] < 0.5)


def test_the_note_on_training_follows_the_split(tracer, answers, timed, course):
    for model, data, words in (
        (tracer, answers, f"validation students its AUC was {tracer.record['metrics']['auc']:.3f}"),
        (timed, course, f"after the cut its AUC was {timed.record['test']['auc']:.3f}"),
    ):
        assert words in quality.notes(model, model.read(data), model.evaluate(data))[-1]


def test_plots_show_the_latest_chances_and_what_was_not_practised(timed, course):
    rows = expected(timed, course)
    grid = ktfast.plots.class_mastery(timed, course, students=60).axes[0].images[0].get_array()
    assert grid.mask.sum() == (rows["answers"] == 0).sum() > 0
    practised = rows["probability"][rows["answers"] > 0]
    np.testing.assert_allclose(np.sort(grid.compressed()), np.sort(practised), atol=1e-5)

    figure = ktfast.plots.student_progress(timed, course, "student60", answers=10, skills=1)
    (line,) = figure.axes[0].lines
    assert line.get_xdata().tolist() == list(range(39, 49))
    assert np.isclose(rows.loc["student60", "probability"], line.get_ydata()[-1], atol=1e-5).any()


def test_in_a_browser(timed, course, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    path, found, events = tmp_path / "report.html", advise(timed, course), []
    timed.report(course, path, students=ODD_IDS[:1])
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda each: events.append(each))
        page.on("request", lambda each: each.url == path.as_uri() or events.append(each))
        page.goto(path.as_uri())
        names, search = page.locator("#students tbody th"), page.locator("#students input")

        page.locator("#students .more").press("Enter")
        assert names.all_text_contents() == found.students["name"].tolist()
        for name in ODD_IDS:
            search.fill(name)
            assert names.first.text_content() == name
        search.fill("student1")
        for order in 1, -1:
            page.locator("#students thead button").first.press("Enter")
            wanted = [f"student{i}" for i in (1, *range(13, 20))]
            assert names.all_text_contents() == wanted[::order]

        search.fill("007")
        names.locator("button").press("Enter")
        own = expected(timed, course).loc["007"]
        own.index = advice.labels(timed, own.index)
        shown = pd.Series(
            page.locator("#practised .bar").all_text_contents(),
            page.locator("#practised tbody th").all_text_contents(),
        )
        chances = own["probability"][own["answers"] > 0]
        assert shown.to_dict() == {name: f"{int(100 * p)}%" for name, p in chances.items()}
        unpractised = page.locator("#unpractised li").all_text_contents()
        assert sorted(unpractised) == sorted(own.index[own["answers"] == 0]) != []
        page.keyboard.press("Escape")

        page.locator("#revisit tbody button").first.press("Enter")
        pairs = found.pairs[found.pairs["skill"] == found.skills.index[0]]
        in_need = found.students["name"].loc[pairs["student"][pairs["needs_help"]]]
        assert names.count() == min(len(in_need), 40)
        assert set(names.all_text_contents()) <= set(in_need)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not events
