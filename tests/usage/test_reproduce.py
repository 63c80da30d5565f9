"""The experiments, on synthetic folds and tiny models."""

import json
import shutil

import numpy as np
import pytest

from ktfast import KtfastError
from ktfast.inference import metrics
from ktfast.reproduce import figures, measuring, plan, resampling, sources, tables
from ktfast.reproduce.results import Results
from ktfast.training.trainer import Trainer

TINY = [f"--set={each}" for each in ("epochs=1", "dim=8", "slots=3", "hidden=8")]


@pytest.fixture
def reproduce(cli, tmp_path, answers, monkeypatch):
    monkeypatch.setattr(sources, "SIMULATED_STUDENTS", 60)
    fold = answers["student"].str[7:].astype(int) % 5 + 1
    for data in "eedi", "assist2017", "assist2009":
        (tmp_path / "data" / data).mkdir(parents=True)
        for k in range(1, 6):
            answers[fold == k].to_csv(tmp_path / "data" / data / f"fold{k}.csv", index=False)

    def run(*more, status=0):
        places = "--out", tmp_path / "out", "--runs", tmp_path / "runs", "--data", tmp_path / "data"
        return cli("reproduce", *places, *TINY, *more, status=status)

    return run


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "write", lambda *_: {})


def row(page, section, start):
    lines = page[page.index(section) :].splitlines()
    return next(line for line in lines if "".join(line.split()).startswith(start))


def test_the_page_is_rebuilt_from_summaries_alone(reproduce, tmp_path, answers, monkeypatch):
    log = tmp_path / "data/mine.csv"
    answers.assign(hints=np.arange(len(answers)) % 3).to_csv(log, index=False)
    wanted = (
        r"eedi_paper_pfa|tirt-50-0.1.*=skill|mine_default_(pfa|dkt_).*fold[12]|2009_default_elo"
        r"|2017_paper_deep-irt-.._items=False|2009_paper_tirt.*True.*fold1|depth=[34]"
    )
    reproduce("--logs", log, "--match", wanted)
    page = (tmp_path / "out/results.md").read_text("utf-8")
    assert "not run" in row(page, "### eedi, paper", "|akt|") and "not available" not in page
    assert "±" in (line := row(page, "rich features (Yu", "|mine|pfa|")) and "[" in line
    assert "[" in row(page, "### Tsutsumi", "|deep-irt-hn'saddvector")
    assert "[" in row(page, "Table VII", "|50|0.1|kendall")
    assert "not run" in row(page, "Table VII", "|300|1.0|")
    variant = row(page, "### assist2009, paper", "|tirt(by_skill=False,epsilon=0.01)|items")
    assert "not run" not in variant and "0.8038" not in variant
    assert "0.8038" in row(page, "### assist2009, paper", "|tirt|items")
    assert {path.name for path in tmp_path.glob("out/*.png")} == {
        "sweeps.png",
        "accuracy-and-time.png",
    }
    summary = json.loads(next(tmp_path.glob("runs/assist2017*hn*.json")).read_text())
    assert (summary["config"]["learning_rate"], summary["config"]["window"]) == (0.003, 200)
    assert {path.suffix for path in tmp_path.glob("runs/*")} <= {".json", ".lock"}
    assert max(path.stat().st_size for path in tmp_path.glob("runs/*")) < 4096

    shutil.rmtree(tmp_path / "data")
    monkeypatch.setattr(figures, "write", lambda *_: {})
    reproduce("--stages")
    assert page.startswith((tmp_path / "out/results.md").read_text("utf-8"))
    reproduce("--stages", "--set=seed=1")
    stale = (tmp_path / "out/results.md").read_text("utf-8")
    assert "from 0 runs" in stale and "not run" in row(stale, "### assist2009, paper", "|tirt|")


def test_the_default_stages_fill_the_page_and_judge_the_claims(tmp_path, monkeypatch, no_figures):
    """From invented summaries, in which the models keep one order."""
    monkeypatch.setattr(plan, "SIMULATIONS", {"tirt-50-0.1": (50, 0.1)})
    aucs = {"deep-irt-hn": 0.8, "akt": 0.799, "dkvmn": 0.75, "deep-irt": 0.751}
    noise = np.random.default_rng(0).normal(0, 0.002, 20)
    results, logs = Results(tmp_path, {}), plan.Logs(["mine"], ["mine"])
    stages = plan.stages(logs, {})
    del stages[plan.EXTRA_STAGE], stages["eedi"]
    numbers = "accuracy loss r2 ece late_auc erase_norm add_norm cpu_seconds epochs parameters"
    stored = {}
    for run in {run for runs in stages.values() for run in runs}:
        auc = aucs.get(run.model, 0.7)
        stored[run.name] = results.facts(run) | {
            **dict.fromkeys([*numbers.split(), *measuring.CORRELATIONS], 1),
            "auc": auc,
            "validation": {"auc": auc},
            "auc_shifts": resampling.packed(noise * (run.model == "akt")),
            "by_student": dict.fromkeys(measuring.CORRELATIONS, resampling.packed(auc + noise)),
            "add_minus_erase": [1, 0.5, 1.5],
            "data_hash": run.data,
            "hardware": "an abacus",
        }
    results.stored = stored.get
    page = tables.write(results, logs, tmp_path).read_text("utf-8")
    assert "not run" not in page and page.lower().count("eedi") == 1

    def verdict(claim):
        return [cell.strip() for cell in row(page, "## The papers'", claim).split("|")[2:6]]

    holds, lead, over, count = verdict("|deep-irt-hnisbestonjunyi")
    assert (holds, lead[:10], over, count) == ("no: level", "+0.0010 [-", "akt", "3 of 4")
    assert verdict("|deep-irt-hnbeats")[:2] == ["yes", "+0.1000 [+0.1000, +0.1000]"]
    assert verdict("|deep-irt-dibeats")[0] == verdict("|deep-irt-di'serase")[0] == "no"
    assert verdict("|dkvmnanddeep-irt")[0] == verdict("|deep-irt-hnalways")[0] == "yes"
    assert "0.005" in row(page, "## Sizes", "|dkt|")  # and not its rate on a log
    assert "| 0.7500 | 1 | -0.0500 [" in " ".join(row(page, "## Mean over", "|dkvmn|").split())


def test_times_are_compared_on_one_machine_only(tmp_path):
    results, runs = Results(tmp_path, {}), plan.plus("junyi").folds()
    made = zip(runs, "aaab", [1, 2, None, 4], strict=False)
    results.stored = {
        run.name: results.facts(run) | {"hardware": hardware, "cpu_seconds": seconds}
        for run, hardware, seconds in made
    }.get
    assert results.seconds(runs[:2]) == [1, 2]
    assert [results.seconds([runs[0], other]) for other in runs[2:]] == [None] * 3


def test_runs_side_by_side_record_no_time(reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "write", lambda *_: "")
    reproduce("--match=2009_paper_pfa.*fold[12]", "--side-by-side=2")
    reproduce("--match=2009_paper_pfa.*fold3")
    made = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("runs/*.json"))]
    assert [each["cpu_seconds"] is None for each in made] == [True, True, False]


def test_intervals_from_summaries_agree_with_those_from_predictions():
    random = np.random.default_rng(0)
    lengths = random.integers(5, 40, 150)
    truth = random.normal(size=150).repeat(lengths)
    correct = (truth + random.normal(size=len(truth)) > 0).astype(np.int8)
    both = [truth + random.normal(0, sd, len(truth)) for sd in (0.3, 0.5)]
    first, second = (
        {
            "auc": float(metrics.area(*metrics.ranked_counts(correct, each))),
            "auc_shifts": resampling.packed(resampling.auc_shifts("d", 1, lengths, correct, each)),
        }
        for each in both
    )
    expected = metrics.paired_interval([(lengths, correct, *both)])
    found = resampling.auc_difference([(first, second)])
    assert found == pytest.approx(expected, abs=(expected[2] - expected[1]) / 8)


def test_only_missing_or_outdated_runs_are_listed_and_made(reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "write", lambda *_: "")
    chosen = "--stages", "all-folds", "--match", "(eedi|junyi)_paper_bkt.*fold[12]"
    listed = reproduce(*chosen, "--list").out
    assert "4 runs, 2 no data, 2 to do. Estimated total" in listed
    assert not (tmp_path / "runs").exists()
    assert reproduce("--match", "eedi_paper_bkt").err.count("epochs") == 1
    assert reproduce(*chosen).err.count("epochs") == 1
    assert "2 done" in reproduce(*chosen, "--list").out
    assert "2 outdated" in reproduce(*chosen, "--list", "--set=epochs=2").out

    path = tmp_path / "runs/eedi_paper_bkt_items=False_fold1.json"
    summary = json.loads(path.read_text())
    released = {name: summary[name] for name in ("model", "protocol", "data_hash", "config", "auc")}
    for text in json.dumps(released), json.dumps(summary | {"data_hash": "other"}), "{":
        path.write_text(text)
        assert reproduce(*chosen).err.count("epochs") == 1


def test_a_run_that_is_stopped_goes_on_from_its_last_epoch(reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "write", lambda *_: "")
    chosen, trained = ("--match=2017_paper_dkvmn", "--set=epochs=3"), []
    train_epoch = Trainer.train_epoch

    def fail_once(self, epoch, *more):
        trained.append(epoch)
        if trained == [1, 2]:
            raise KtfastError("the disk is full")
        return train_epoch(self, epoch, *more)

    monkeypatch.setattr(Trainer, "train_epoch", fail_once)
    assert "disk is full" in reproduce(*chosen, status=1).err
    reproduce(*chosen)
    assert trained == [1, 2, 2, 3] and not [*tmp_path.glob("runs/*.unfinished")]
    (path,) = tmp_path.glob("runs/*.json")
    resumed = json.loads(path.read_text())
    path.unlink()
    reproduce(*chosen)
    assert json.loads(path.read_text())["auc"] == resumed["auc"]


def test_a_run_that_diverges_is_recorded(reproduce, tmp_path, monkeypatch, no_figures):
    monkeypatch.setattr(Trainer, "train_epoch", lambda *_: float("nan"))
    assert "being finite" in reproduce("--match", "2017_paper_bkt").err
    page = (tmp_path / "out/results.md").read_text("utf-8")
    assert "diverged" in row(page, "### assist2017, paper", "|bkt|")


@pytest.mark.parametrize(
    ("given", "message"), [("--match=nothing", "selects no run"), ("--set=slot=3", "takes slot")]
)
def test_refusals(reproduce, given, message):
    assert message in reproduce("--list", given, status=1).err
