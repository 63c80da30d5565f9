"""Saved files, kills, full disks, and several processes."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import ktfast
from ktfast import KtfastError
from ktfast.models.memory import MemoryModel
from ktfast.training.fitting import TrainingStopped

RELEASED = sorted(Path(__file__).with_name("released").glob("*/*/expected.json"))
SETTINGS = {"epochs": 6, "patience": 6, "chunk": 10}


def command(data, out, *more, launcher=()):
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    return [
        sys.executable,
        *launcher,
        "-m",
        "ktfast",
        "train",
        data,
        "--out",
        out,
        "--device=cpu",
        *flags,
        *more,
    ]


@pytest.fixture(scope="module")
def ragged(answers, tmp_path_factory):
    path = tmp_path_factory.mktemp("ragged") / "answers.csv"
    answers[answers["order"] <= answers["student"].str[7:].astype(int) % 24 + 1].to_csv(
        path, index=False
    )
    return path


@pytest.mark.parametrize("expected", RELEASED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_released_files_open(expected):
    tracer = ktfast.load(expected.with_name("model"), "cpu")
    student = tracer.student(expected.with_name("student.safetensors"))
    facts = json.loads(expected.read_text())
    if (saved := expected.with_name("student.bytes")).exists():
        from_bytes = tracer.student(saved.read_bytes())
        from_bytes.update("item2", correct=1)
        np.testing.assert_allclose(from_bytes.mastery()["probability"], facts["mastery"], atol=1e-5)
    assert len(student.mastery()) == len(tracer.vocabulary.skills)
    assert student.answers == facts["answers"] and tracer.record["metrics"]["auc"] == facts["auc"]
    student.update("item2", correct=1)
    assert student.predict("item1") == pytest.approx(facts["probability"], abs=1e-5)


@pytest.mark.parametrize("name", ["spellings", "skills-alone"])
def test_a_format_1_model_predicts_its_own_log_as_it_did(name, tmp_path):
    """One has items such as 1.0, skills such as 1;2, and ms that were taken for seconds. The other
    has sets of skills with the same mean number."""
    folder = Path(__file__).with_name("released") / "format-1" / name
    expected = json.loads((folder / "predictions.json").read_text())
    ktfast.load(folder / "model", "cpu").save(tmp_path)
    for model in folder / "model", tmp_path:
        predicted = ktfast.load(model, "cpu").predict(folder / "answers.csv")
        np.testing.assert_allclose(predicted["probability"], expected, atol=1e-6)


def test_damaged_or_newer_models_are_refused(tracer, tmp_path):
    with pytest.raises(KtfastError, match="not a saved model"):
        ktfast.load(tmp_path)
    tracer.save(tmp_path)
    with pytest.raises(KtfastError, match="already holds a model"):
        tracer.save(tmp_path)
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:-9])
        with pytest.raises(KtfastError, match="damaged"):
            ktfast.load(tmp_path)
        path.write_bytes(content)
    manifest = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(KtfastError, match="upgrade ktfast"):
        ktfast.load(tmp_path)


def test_states_belong_to_one_model(tracer, answers, tmp_path):
    other, path = (
        ktfast.fit(answers, "deep-irt-hn", epochs=1, seed=1, progress=False),
        tmp_path / "class",
    )
    students = tracer.advance(answers)
    tracer.save_students(students, path)
    assert tracer.load_students(path)["student9"].predict("item1") == students["student9"].predict(
        "item1"
    )
    for refused in lambda: other.load_students(path), lambda: other.advance(answers, students):
        with pytest.raises(KtfastError, match="another model"):
            refused()
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(KtfastError, match="damaged"):
        tracer.load_students(path)


def test_a_student_can_go_to_another_process(tracer):
    student = tracer.student()
    student.update("item1", correct=1)
    assert pickle.loads(pickle.dumps(student)).predict("item2") == student.predict("item2")


def test_a_bad_update_changes_nothing(tracer):
    student = tracer.student()
    before = student.predict("item1")
    for arguments in {"item": "item1", "correct": 0.5}, {"correct": 1}:
        with pytest.raises(KtfastError):
            student.update(**arguments)
    assert student.answers == 0 and student.predict("item1") == before


def test_killed_runs_resume_to_the_same_weights(ragged, tmp_path):
    subprocess.run(command(ragged, tmp_path / "whole"), check=True, capture_output=True)
    # The line comes just before the epoch is saved, so these kills land in and around the writes.
    for epoch, delay in (2, 0), (3, 0.004), (4, 0.03):
        with subprocess.Popen(
            command(ragged, tmp_path / "killed"), stderr=subprocess.PIPE, text=True
        ) as process:
            next(
                line
                for line in process.stderr
                if line.startswith("epoch") and int(line[6]) >= epoch
            )
            time.sleep(delay)
            process.kill()
        assert (
            process.returncode == -signal.SIGKILL
            and ktfast.load(tmp_path / "killed").record["history"]
        )
    with pytest.raises(KtfastError, match="unfinished run"):
        ktfast.fit(ragged, seed=1, out=tmp_path / "killed")
    assert (
        "resuming"
        in subprocess.run(
            command(ragged, tmp_path / "killed"), check=True, capture_output=True, text=True
        ).stderr
    )
    assert (
        ktfast.load(tmp_path / "killed").fingerprint == ktfast.load(tmp_path / "whole").fingerprint
    )
    assert len(list((tmp_path / "killed").iterdir())) == 3


@pytest.mark.parametrize("writes", [4, 5, 6, 7])
def test_a_full_disk_keeps_the_best_model(ragged, tmp_path, monkeypatch, writes):
    allowed = iter(range(writes))  # the first epoch takes four

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        monkeypatch.context() as patch,
        pytest.raises(TrainingStopped, match=r"No space left.*holds the best model"),
    ):
        patch.setattr(os, "fsync", fsync)
        ktfast.fit(ragged, "dkvmn", out=tmp_path, progress=False, **SETTINGS)
    assert ktfast.load(tmp_path).record["metrics"]["epoch"] == 1 and not list(tmp_path.glob(".*"))
    resumed, whole = (
        ktfast.fit(ragged, "dkvmn", out=out, progress=False, **SETTINGS) for out in (tmp_path, None)
    )
    assert resumed.fingerprint == whole.fingerprint


def test_a_loss_that_is_not_finite_keeps_the_best_model(ragged, tmp_path, monkeypatch):
    forward = MemoryModel.forward

    def poisoned(self, batch, state):
        logits, state = forward(self, batch, state)
        return logits * (torch.nan if (tmp_path / "model.json").exists() else 1), state

    monkeypatch.setattr(MemoryModel, "forward", poisoned)
    with pytest.raises(TrainingStopped, match="finite in epoch 2") as stopped:
        ktfast.fit(ragged, "dkvmn", out=tmp_path, progress=False)
    assert stopped.value.best.fingerprint == ktfast.load(tmp_path).fingerprint


def test_two_processes_train_as_one(ragged, tmp_path):
    launcher = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = subprocess.run(
        command(ragged, tmp_path, "--model=deep-irt-di", launcher=launcher),
        capture_output=True,
        text=True,
        env=environment,
    )
    assert result.returncode == 0 and result.stdout.count("saved in") == 1, result.stderr
    pair, alone = (
        ktfast.load(tmp_path, "cpu"),
        ktfast.fit(ragged, "deep-irt-di", device="cpu", progress=False, **SETTINGS),
    )
    np.testing.assert_allclose(pair.probabilities(ragged), alone.probabilities(ragged), atol=1e-3)
    assert pair.record["history"][0]["training_loss"] == pytest.approx(
        alone.record["history"][0]["training_loss"], abs=1e-5
    )


def test_training_leaves_the_callers_random_state_alone(answers):
    before = torch.get_rng_state()
    ktfast.fit(answers, "dkt", epochs=1, hidden=8, progress=False)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("model", ["deep-irt-plus", "deep-irt-hn", "dkvmn"])
def test_no_training_step_waits_for_the_gpu(answers, model, monkeypatch):
    def watched(steps, **options):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield from steps
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr("ktfast.training.fitting.tqdm", watched)
    assert ktfast.fit(answers, model, epochs=1, chunk=10, device="cuda").record["finished"]
