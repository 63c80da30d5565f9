"""No write loses anything."""

import json
import shutil
import stat
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import ktfast
from ktfast import KtfastError, KtfastWarning, files
from ktfast.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::ktfast.KtfastWarning")


@pytest.fixture
def saved(tracer, answers, tmp_path):
    answers.to_csv(tmp_path / "answers.csv", index=False)
    tracer.save(tmp_path / "model")
    return tmp_path / "model", tmp_path / "answers.csv"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_overlapping_saves_have_drafts_of_their_own(tmp_path):
    path = tmp_path / "file"
    with files.replacing(path) as slow:
        slow.write_text("last")
        files.write_bytes(path, b"first")
        assert path.read_text() == "first"
    assert contents(tmp_path) == {path: b"last"} and len(list(tmp_path.iterdir())) == 1


def test_a_second_writer_to_a_folder_is_refused(answers, tracer, tmp_path, monkeypatch):
    run_epoch, refusals = Trainer.run_epoch, []

    def intruded_on(self, *arguments):
        for intrude in (
            lambda: ktfast.fit(answers, "pfa", out=tmp_path, overwrite=True, progress=False),
            lambda: tracer.save(tmp_path, overwrite=True),
        ):
            with pytest.raises(KtfastError) as refusal:
                intrude()
            refusals.append(refusal)
        return run_epoch(self, *arguments)

    monkeypatch.setattr(Trainer, "run_epoch", intruded_on)
    monkeypatch.setattr("ktfast.inference.tracer.SAVE_WAIT", 0)
    trained = ktfast.fit(answers, "bkt", epochs=1, out=tmp_path, progress=False)
    assert [each.match("another run is writing") for each in refusals] == [True, True]
    assert ktfast.load(tmp_path).fingerprint == trained.fingerprint


def interrupt_after(monkeypatch, epochs):
    run_epoch = Trainer.run_epoch

    def interrupted(self, *arguments):
        if len(self.history) == epochs:
            raise KeyboardInterrupt
        return run_epoch(self, *arguments)

    monkeypatch.setattr(Trainer, "run_epoch", interrupted)


def test_training_over_its_own_start_keeps_it_and_resumes(
    cli, saved, tracer, monkeypatch, tmp_path
):
    model, data = saved
    command = "train", data, "--from", model, "--overwrite", "--epochs", 3, "--out"
    cli(*command, tmp_path / "whole")
    for epochs in 1, 2:
        with monkeypatch.context() as patch:
            interrupt_after(patch, epochs)
            cli(*command, model, status=130)
        assert ktfast.load(model).fingerprint == tracer.fingerprint
    assert "resuming after epoch 2" in cli(*command, model).err
    assert ktfast.load(model).fingerprint == ktfast.load(tmp_path / "whole").fingerprint


def test_an_unfinished_model_comes_with_a_warning(answers, tmp_path, monkeypatch):
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        ktfast.fit(answers, "bkt", out=tmp_path, progress=False)
    with pytest.warns(KtfastWarning, match="did not finish"):
        ktfast.load(tmp_path)


def test_no_output_goes_over_an_input_or_into_a_model(cli, saved, tracer, tmp_path):
    model, data = saved
    weights, link = next(model.glob("weights-*")), tmp_path / "link.csv"
    link.symlink_to(weights)
    before = contents(tmp_path)
    for source in data, ktfast.read_log(data):
        with pytest.raises(KtfastError, match="one of the inputs"):
            tracer.report(source, data)
    with pytest.raises(KtfastError, match="inside a saved model"):
        tracer.student().save(weights)
    for out in weights, model / "p.csv", link:
        assert "inside a saved model" in cli("predict", *saved, "--out", out, status=1).err
    for command in ("predict", *saved), ("report", *saved), ("simulate",):
        assert "is a folder" in cli(*command, "--out", ".", status=1).err
    assert contents(tmp_path) == before


def test_a_file_keeps_its_mode_and_a_link_stays_a_link(cli, saved, tmp_path):
    target, link = tmp_path / "private", tmp_path / "p.csv"
    target.touch(0o600)
    link.symlink_to(target)
    cli("predict", *saved, "--out", link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert len(pd.read_csv(target)) == 1440


def test_compressed_tables(cli, saved, tmp_path):
    for name in "p.csv", "p.csv.zip", "p.csv.zst":
        cli("predict", *saved, "--out", tmp_path / name)
    with zipfile.ZipFile(tmp_path / "p.csv.zip") as archive:
        unpacked = archive.read("p.csv"), pa.input_stream(tmp_path / "p.csv.zst").read()
    assert set(unpacked) == {(tmp_path / "p.csv").read_bytes()}


@pytest.mark.parametrize("version", [1, 2])
def test_edited_settings_are_refused(version, tmp_path):
    source = Path(__file__).with_name("released") / f"format-{version}/dkt/model"
    manifest = shutil.copytree(source, tmp_path / "model") / "model.json"
    facts = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(facts, indent=4))  # only the content counts
    assert ktfast.load(manifest.parent).settings.window == 0
    facts["config"]["window"] = 5
    manifest.write_text(json.dumps(facts))
    with pytest.raises(KtfastError, match=r"model.json has been edited"):
        ktfast.load(manifest.parent)
