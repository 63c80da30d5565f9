"""Several models on the same folds."""

import io
import json
import sys
import textwrap
from types import ModuleType

import filelock
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ktfast
from ktfast import KtfastError
from ktfast.training import crossval
from ktfast.training.code_hash import code_hash

SOURCE = """
    import functools, torch, ktfast
    SCALE = 1.0
    TABLE = torch.ones(2)

    @functools.cache
    def shift():
        return 0.5

    class Part(torch.nn.Module):
        def forward(self, logits):
            return logits * 3 + TABLE[0] + helpers.offset()

    class Mine(ktfast.Model):
        training_defaults = {"epochs": 1}

        def __init__(self, sizes, spread=1.0):
            super().__init__()
            self.easiness = torch.nn.Parameter(spread * torch.randn(sizes.skills, 1))
            self.part = Part()

        def forward(self, batch, state):
            return self.part(batch.per_skills(self.easiness)[:, 0]) * SCALE + shift(), state
"""
QUICK = {"fold": [1, 2], "epochs": 1, "progress": False}


def defined(source=SOURCE, offset=0):
    """As in a notebook, where a class has no file."""
    helpers = ModuleType("helpers")
    exec(f"def offset(): return {offset}", vars(helpers))
    names = {"__name__": "notebook", "helpers": helpers}
    exec(textwrap.dedent(source), names)
    return names["Mine"]


@pytest.fixture
def trained(monkeypatch):
    """The model and the fold of each run that is made."""
    made, run_fold = [], crossval.run_fold

    def watched(log, folds, run, settings, *others):
        made.append((settings.model, run))
        return run_fold(log, folds, run, settings, *others)

    monkeypatch.setattr(crossval, "run_fold", watched)
    return made


@pytest.fixture(scope="module")
def shuffled(answers):
    return answers.sample(frac=1, random_state=0).rename(lambda row: f"row {row}")


@pytest.fixture(scope="module")
def result(shuffled):
    models = [("dkt", {"hidden": 4}), defined(), ("bkt", {"seed": 3})]
    return ktfast.compare(shuffled, models, reference="bkt", epochs=1, spread=2, progress=False)


def test_a_row_is_that_models_cross_validation(result, shuffled):
    assert result.table["model"].tolist() == ["dkt (hidden=4)", "Mine", "bkt (seed=3)"]
    alone = ktfast.cross_validate(shuffled, defined(), epochs=1, spread=2, progress=False)
    for name in "auc", "auc_sd", "loss", "answers":
        assert result.table[name][1] == alone[name]


def test_differences_are_from_the_reference(result):
    table, others = result.table, result.table[:2]
    assert others["auc_difference"].tolist() == pytest.approx(others["auc"] - table["auc"][2])
    assert (others["difference_low"] < others["auc_difference"]).all()
    assert (others["auc_difference"] < others["difference_high"]).all()
    assert np.isnan(table["auc_difference"][2])


def test_predictions_follow_the_input_and_share_their_folds(result, shuffled):
    assert result.predictions.groupby("student", observed=True)["fold"].nunique().max() == 1
    for label, auc in zip(result.table["model"], result.table["auc"], strict=True):
        own = result.predictions[result.predictions["model"] == label]
        assert own.index.equals(shuffled.index) and own["correct"].equals(shuffled["correct"])
        aucs = [roc_auc_score(f["correct"], f["probability"]) for _, f in own.groupby("fold")]
        assert np.mean(aucs) == pytest.approx(auc)


def test_one_model_twice_is_one_run_and_no_difference(answers, trained):
    table = ktfast.compare(answers, {"a": "bkt", "b": "bkt"}, **QUICK).table
    assert len(trained) == 2
    assert table.loc[1, ["difference_low", "difference_high"]].tolist() == [0, 0]


def test_only_what_changed_is_made_again(answers, tmp_path, trained):
    def runs(models, data=answers, **more):
        trained.clear()
        found = ktfast.compare(data, models, out=tmp_path, **QUICK | {"fold": 1} | more)
        return [model for model, _ in trained], found

    made, first = runs([defined(), "bkt"])
    assert made == ["notebook:Mine", "bkt"]
    made, again = runs([defined(), "bkt"])
    assert made == [] and again.table.equals(first.table)
    assert again.predictions.equals(first.predictions)
    assert runs({"new label": "bkt"})[0] == []
    made, edited = runs([defined(SOURCE.replace("* 3", "* -3")), "bkt"])
    assert made == ["notebook:Mine"] and edited.table["auc"][0] != first.table["auc"][0]
    assert runs([defined(), "bkt"], spread=2)[0] == ["notebook:Mine"]
    assert runs(["bkt"], answers[1:])[0] == ["bkt"]
    assert runs([("bkt", {"seed": 0})], seed=1)[0] == ["bkt"]  # the same settings, on other folds
    for path in tmp_path.glob("runs/bkt*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    assert runs([defined(), "bkt"])[0] == ["bkt"]


@pytest.mark.parametrize(
    "edit",
    [("SCALE = 1.0", "SCALE = 2.0"), ("0.5", "0.6"), ("ones", "zeros"), ("+ shift", "- shift")],
)
def test_an_edit_to_what_the_class_names_is_seen(edit):
    assert code_hash(defined(SOURCE.replace(*edit))) != code_hash(defined())


def test_another_module_counts_and_comments_and_training_do_not(answers):
    mine = defined()
    before = code_hash(mine)
    ktfast.fit(answers, mine, progress=False)
    assert code_hash(mine) == before == code_hash(defined("\n    # A comment" + SOURCE))
    assert code_hash(defined(SOURCE + "    easiness = 1")) == before  # only an attribute's name
    assert code_hash(defined(offset=1)) != before


def test_what_a_model_changes_as_it_runs_is_no_edit(answers, tmp_path, trained, monkeypatch):
    monkeypatch.setattr(ktfast.Comparison, "save", lambda *_: None)
    counting = SOURCE.replace("self.part = Part()", "self.part = Part(); BUILT.append(1)")
    mine = defined(counting + "    BUILT = []")
    for _ in range(2):
        ktfast.compare(answers, [mine], out=tmp_path, **QUICK)
    assert len(trained) == 2


def test_a_run_is_resumed_only_by_the_class_that_began_it(answers, tmp_path):
    def interrupt(epoch):
        raise KeyboardInterrupt

    counting = SOURCE.replace("self.part = Part()", "self.part = Part(); BUILT.append(1)")
    mine, run = defined(counting + "    BUILT = []"), {"out": tmp_path, "epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        ktfast.fit(answers, mine, callbacks=[interrupt], **run)
    with pytest.raises(ktfast.KtfastError, match="class was edited"):
        ktfast.fit(answers, defined(SOURCE.replace("* 3", "* -3")), **run)
    seen = []
    ktfast.fit(answers, mine, callbacks=[lambda epoch: seen.append(epoch["epoch"])], **run)
    assert seen == [2]


def test_a_study_keeps_the_trials_of_an_edited_class_apart(answers, tmp_path):
    pytest.importorskip("optuna")
    kinds = defined(), defined(), defined(SOURCE.replace("* 3", "* -3"))
    found = [ktfast.tune(answers, each, trials=1, study=tmp_path / "s", epochs=1) for each in kinds]
    assert [each["trials"] for each in found] == [1, 2, 1]


def test_a_run_that_another_process_holds_is_left_until_last(
    answers, tmp_path, trained, monkeypatch
):
    acquire, waits = filelock.FileLock.acquire, []

    def busy(lock, blocking):
        waits.append(blocking)
        if len(waits) == 1:
            raise filelock.Timeout(lock.lock_file)
        return acquire(lock, blocking=blocking)

    monkeypatch.setattr(filelock.FileLock, "acquire", busy)
    monkeypatch.setattr(ktfast.Comparison, "save", lambda *_: None)
    found = ktfast.compare(answers, ["bkt"], out=tmp_path, **QUICK)
    assert trained == [("bkt", 2), ("bkt", 1)] and waits == [False, False, True]
    assert [each["fold"] for each in found.folds["bkt"]] == [1, 2]


def test_a_failure_names_its_run_and_keeps_the_others(answers, tmp_path):
    broken = defined(SOURCE.replace("0.5", "torch.nan"))
    with pytest.raises(KtfastError, match="Mine, fold 1: the loss stopped being finite"):
        ktfast.compare(answers, ["bkt", broken], out=tmp_path, **QUICK)
    assert len([*tmp_path.glob("runs/bkt*.json")]) == 1


def test_a_fold_whose_answers_are_alike_has_no_auc(answers):
    log = ktfast.read_log(answers)
    tested = log.students[ktfast.data.splits.folds(log, 0)[0]]
    alike = answers.assign(correct=answers["correct"].mask(answers["student"].isin(tested), 1))
    both = ktfast.compare(alike, ["bkt", defined()], **QUICK).table
    assert both["auc_difference"][1] == pytest.approx(both["auc"][1] - both["auc"][0])
    assert "undefined" in repr(ktfast.compare(alike, ["bkt", defined()], **QUICK | {"fold": 1}))


def test_labels_stay_text(answers, tmp_path):
    label = r"=a|b_ <i>&$\x$"
    models = {label: "bkt", "b": defined()}
    found = ktfast.compare(answers, models, out=tmp_path, protocol="paper", **QUICK)
    markdown, latex = (
        (tmp_path / f"comparison.{suffix}").read_text("utf-8") for suffix in ("md", "tex")
    )
    assert markdown.count(r"=a\|b\_ \<i\>\&\$\\x\$") == 2
    assert latex.count(r"=a$|$b\_ $<$i$>$\&\$\textbackslash{}x\$") == 2
    assert "<i>" not in found._repr_html_() and "&lt;i&gt;" in found._repr_html_()
    assert all("paper protocol" in each for each in (markdown, latex, found._repr_html_()))
    assert pd.read_csv(tmp_path / "comparison.csv")["model"][0] == "'" + label
    saved = pd.read_parquet(tmp_path / "comparison-predictions.parquet")
    assert saved["model"][0] == label and len(saved) == 2 * found.table["answers"][0]
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("models", "more", "message"),
    [
        ("bkt", {}, "must be a list"),
        ([], {}, "must be a list"),
        (["bkt", "bkt"], {}, "two models are called 'bkt'"),
        ({"a\nb": "bkt"}, {}, "one line of text"),
        ([("bkt", "pfa")], {}, "is a pair"),
        (["bkt", ("dkvmn", {"slots": 0})], {}, r"dkvmn \(slots=0\): slots must be"),
        (["bkt", "dkvmn"], {"slot": 3}, "none of the models takes slot.*did you mean 'slots'"),
        (["bkt"], {"preset": "assist2009"}, "no preset"),
        (["bkt"], {"reference": "pfa"}, "reference must be one of 'bkt'"),
        (["bkt"], {"fold": []}, "at least one run"),
    ],
)
def test_a_mistake_is_refused_before_any_training(models, more, message, answers, trained):
    with pytest.raises(KtfastError, match=message):
        ktfast.compare(answers, models, **more)
    assert not trained


def test_the_command(answers, cli, tmp_path, monkeypatch, trained):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "rival.py").write_text(textwrap.dedent(SOURCE).replace("helpers.offset()", "0"))
    answers.to_csv("comparison.csv", index=False)
    command = ["compare", "comparison.csv", "--fold=1", "--epochs=1", "--set=spread=3"]
    command += ["--models", "bkt", "rival:Mine", "rival:Mine", "spread=2", "label=two"]
    assert "one of the inputs" in cli(*command, "--out=.", status=1).err
    assert "AUC minus two's" in cli(*command, "--out=out", "--reference=two").out
    monkeypatch.setattr(ktfast.Comparison, "save", lambda *_: None)
    rows = json.loads(cli(*command, "--out=out", "--json").out)["models"]
    assert [row["folds"][0]["config"]["options"].get("spread") for row in rows] == [None, 3, 2]
    assert rows[0]["auc_difference"] is None
    table = pd.read_csv(io.StringIO(cli(*command, "--out=out", "--format=csv").out))
    assert table["model"].tolist() == ["bkt", "Mine", "two"] and len(trained) == 3
    assert "must follow" in cli("compare", "comparison.csv", "--models", "a=1", status=1).err
    del sys.modules["rival"]
