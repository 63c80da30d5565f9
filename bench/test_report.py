"""A report on 2,000 students, in Chromium and offline. `pytest bench/test_report.py`."""

import shutil

import pytest
from summary import OURS

import ktfast

STUDENTS, ANSWERS_EACH, SKILLS = 2000, 200, 100
MOST_SECONDS, MOST_BYTES = 3, 10_000_000


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="pip install '.[browser]'")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


def simulated():
    answers = ktfast.simulate(STUDENTS, ANSWERS_EACH, skills=SKILLS).answers
    answers["time"] = 1_700_000_000 + 20_000 * answers["order"]
    answers = answers[["student", "item", "skill", "correct", "time"]]
    tracer = ktfast.fit(answers[: 200 * ANSWERS_EACH], epochs=1, progress=False)
    return tracer, tracer.read(answers)


def test_opening_a_large_report(browser, measure, tmp_path):
    tracer, log = simulated()
    path, errors, pages = tmp_path / "report.html", [], []
    tracer.report(log, path)
    size = path.stat().st_size

    def open_afresh():
        page = browser.new_page(offline=True)
        for event in "console", "pageerror", "requestfailed":
            page.on(event, lambda each: errors.append(each))
        page.goto(path.as_uri())
        page.get_by_text(f"Showing 40 of {STUDENTS:,} students").wait_for()
        pages.append(page)

    result = measure(
        f"open a report on {STUDENTS:,} students ({size / 1e6:.1f} MB)",
        OURS,
        open_afresh,
        rounds=3,
        memory=False,
        limit=f"{MOST_SECONDS} s, {MOST_BYTES / 1e6:g} MB",
    )
    result["bytes"] = size

    page = pages[-1]
    names = page.locator("#students tbody th")
    for first in "student1", f"student{STUDENTS}":
        page.locator("#students thead button").first.click()
        assert names.first.text_content() == first
    page.locator("#students input").fill("1234")
    assert names.all_text_contents() == ["student1234"]
    names.locator("button").click()
    assert page.locator("#latest tbody tr").first.is_visible()
    assert not errors
