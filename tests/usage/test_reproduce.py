"""The experiments, on synthetic folds and tiny models."""

import json

import numpy as np
import pytest

from ktfast.reproduce import runner


@pytest.fixture
def reproduce(cli, tmp_path, answers, monkeypatch):
    monkeypatch.setattr(runner, "SIMULATED_STUDENTS", 60)
    fold = answers["student"].str[7:].astype(int) % 5 + 1
    for data in "eedi", "assist2017", "assist2009", "assist2015", "statics2011":
        (tmp_path / data).mkdir()
        for k in range(1, 6):
            answers[fold == k].to_csv(tmp_path / data / f"fold{k}.csv", index=False)
    answers.assign(hints=np.arange(len(answers)) % 3).to_csv(tmp_path / "mine.csv", index=False)

    def run(match, epochs=1):
        tiny = [f"--set={each}" for each in (f"epochs={epochs}", "dim=8", "slots=3", "hidden=8")]
        result = cli(
            "reproduce",
            "--out",
            tmp_path / "out",
            "--data",
            tmp_path,
            "--logs",
            tmp_path / "mine.csv",
            "--match",
            match,
            *tiny,
        )
        return result.err, (tmp_path / "out/results.md").read_text("utf-8")

    return run


def row(page, section, start):
    lines = page[page.index(section) :].splitlines()
    return next(line for line in lines if "".join(line.split()).startswith(start))


def test_every_table_fills_and_the_rest_says_not_run(reproduce, tmp_path):
    wanted = (
        r"eedi_paper_(pfa|deep-irt-hn)_items=False.*fold[12]|tirt-50-0.1|rounds=[01]_|mine.*fold1"
        r"|assist2017_paper_deep-irt-.._items=False.*fold1|assist2009_default_deep-irt-plus.*fold[12]"
    )
    _, page = reproduce(wanted)
    assert "±" in row(page, "### eedi, paper", "|pfa|") and "[" in row(
        page, "### eedi, paper", "|pfa|"
    )
    assert "not run" in row(page, "### eedi, paper", "|akt|") and "junyi (paper)" in page
    assert "not run" not in row(page, "Table IV", "|deep-irt-hn|") + row(
        page, "Table VII", "|50|0.1|kendall"
    ) + row(page, "Yu and", "|mine|both")
    assert (
        "not run" in row(page, "Table VII", "|300|1.0|") and (tmp_path / "out/sweeps.png").exists()
    )
    assert (
        "[" in row(page, "### On other logs", "|mine|irt|")
        and (tmp_path / "out/accuracy-and-time.png").exists()
    )
    eedi = json.loads(next(tmp_path.glob("out/runs/eedi*hn*fold1.json")).read_text())
    assert (eedi["config"]["options"]["delta1"], eedi["config"]["window"]) == (1.0, 200)


def test_the_mean_over_benchmarks_needs_all_four(reproduce, tmp_path):
    wanted = r"\d_paper_(pfa|deep-irt-hn)_items=False_(preset=\w+_)?fold1|2009_paper_bkt.*fold1"
    _, page = reproduce(wanted)
    aucs = [
        np.mean([json.loads(path.read_text())["auc"] for path in tmp_path.glob(f"out/runs/{name}")])
        for name in ("*pfa*.json", "*hn*.json")
    ]
    assert f"| {aucs[0]:.4f} " in (line := row(page, "## Mean over", "|pfa|"))
    assert f"| {aucs[0] - aucs[1]:+.4f} [" in line
    assert "not run" in row(page, "## Mean over", "|bkt|")


def test_a_variant_has_its_own_row_and_no_published_figure(reproduce):
    _, page = reproduce("assist2009_paper_tirt.*items=True.*fold1")
    variant = row(page, "### assist2009, paper", "|tirt(by_skill=False,epsilon=0.01)|items")
    assert "not run" not in variant and "0.8038" not in variant
    assert "0.8038" in row(page, "### assist2009, paper", "|tirt|items")


def test_only_missing_or_outdated_runs_are_made(reproduce):
    assert reproduce("eedi_paper_bkt.*fold1")[0].count("epochs") == 1
    assert reproduce("eedi_paper_bkt.*fold[12]")[0].count("epochs") == 1
    assert reproduce("eedi_paper_bkt.*fold[12]", epochs=2)[0].count("epochs") == 2
