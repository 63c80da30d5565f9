"""Where logs come from: downloads, the simulator, and real files when they are at hand."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import ktfast
from ktfast.data import fetch


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves five small folds on the loopback address, as the benchmark "tiny"."""
    digests = []
    for fold in range(1, 6):
        content = f"{fold}00\n1,2,3,1\n1,0,1,1\n{fold}01\n2,3,1,2\n0,0,1,0\n".encode()
        (tmp_path / f"{fold}.csv").write_bytes(content)
        digests.append(hashlib.sha256(content).hexdigest())
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}/{{}}.csv"
        monkeypatch.setitem(
            fetch.BENCHMARKS, "tiny", {"url": url, "terms": "Be kind.", "sha256": digests}
        )
        monkeypatch.setenv("KTFAST_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path
        running.shutdown()


def test_fetch_then_cv(server, cli):
    assert "ktfast fetch tiny" in cli("cv", "tiny", status=1).err
    assert "Be kind." in cli("fetch", "tiny").err
    (server / "1.csv").unlink()
    cli("fetch", "tiny")  # from the cache
    assert "on 8 answers" in cli("cv", "tiny", "--fold", 2, "--epochs", 1).out


def test_a_wrong_checksum_or_name_keeps_nothing(server, cli):
    (server / "1.csv").write_text("tampered")
    assert "SHA256" in cli("fetch", "tiny", status=1).err
    assert not list((server / "cache/tiny").iterdir())
    assert "assist2009" in cli("fetch", "nothing", status=1).err


def test_the_simulation_follows_temporal_irt():
    answers, items = ktfast.simulate(3000, 20, epsilon=0.3)
    ability = answers["true_ability"].to_numpy().reshape(3000, 20)
    assert ability[:, 0].var() == pytest.approx(1, abs=0.1) and np.diff(
        ability
    ).var() == pytest.approx(0.3, abs=0.01)
    joined = answers.merge(items, on="item")
    np.testing.assert_allclose(
        joined["true_probability"],
        1
        / (1 + np.exp(-joined["discrimination"] * (joined["true_ability"] - joined["difficulty"]))),
        atol=1e-12,
    )
    assert answers["correct"].mean() == pytest.approx(answers["true_probability"].mean(), abs=0.01)


def test_simulate_writes_a_log_and_its_truth(cli, tmp_path):
    cli("simulate", "--out", tmp_path / "sim.csv", "--students", 9, "--items", 30, "--skills", 3)
    log = ktfast.read_log(tmp_path / "sim.csv")
    assert (
        len(log) == 270
        and log.skill.categories.str.contains("~~").any()
        and len(pd.read_csv(tmp_path / "sim-items.csv")) == 30
    )
    assert "exists" in cli("simulate", "--out", tmp_path / "sim.csv", status=1).err


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("algebra2005.csv.gz", 129_998),
        ("assist2009_250_students.csv.gz", 15_882),
        ("assist2009_raw_15_students.csv.gz", 1_548),
        ("assist2017_first_attempts.csv.gz", 90_586),
        ("cloze.csv.gz", 55_122),
        ("datashop_student_step.txt.gz", 9_999),
        ("kddcup_algebra_steps.csv.gz", 18_220),
        ("pykt_assist2009/test.csv.gz", 53_148),
        ("eedi/answers_task_4.csv.gz", 51_299),
    ],
)
def test_real_logs_train_without_options(real_data, name, answers, cli, tmp_path):
    metadata = (
        ["--metadata", real_data / "logs/eedi/question_metadata_task_3_4.csv.gz"]
        if "eedi" in name
        else []
    )
    cli("train", real_data / "logs" / name, *metadata, "--out", tmp_path, "--epochs", 1)
    record = ktfast.load(tmp_path).record
    assert (
        record["data"]["training"]["answers"] + record["data"]["validation"]["answers"] == answers
    )
    assert record["metrics"]["auc"] > 0.55


def test_the_hypernetwork_learns_assist2009(real_data):
    files = sorted(real_data.glob("benchmarks/assist2009/fold*"))
    assert len(ktfast.read_log(files, "paper")) == 325_589
    result = ktfast.cross_validate(files, "deep-irt-hn", fold=1, epochs=3, progress=False)
    assert result["folds"][0]["validation"]["auc"] > 0.76
