import base64
import io
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ktfast

HOSTILE = {
    "student": {"student1": "<script>alert(1)</script>"},
    "item": {"item1": "=1+1"},
    "skill": {"skill1": "_$x^$ <b>分", "skill2": "@a"},
}


@pytest.fixture
def data(answers, tmp_path):
    answers.to_csv(tmp_path / "answers.csv", index=False)
    return tmp_path / "answers.csv"


@pytest.fixture(scope="module")
def hostile(answers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    answers.replace(HOSTILE).to_csv(folder / "answers.csv", index=False)
    ktfast.fit(
        folder / "answers.csv", "deep-irt-hn", epochs=2, out=folder / "model", progress=False
    )
    return folder / "model", folder / "answers.csv"


def test_train_evaluate_predict(cli, data, tmp_path):
    model = tmp_path / "model"
    assert (
        "fused"
        in cli(
            "train",
            data,
            "--out",
            model,
            "--model",
            "dkvmn",
            "--epochs",
            2,
            "--set",
            "slots=5",
            "--no-items",
        ).err
    )
    scores = json.loads(cli("evaluate", model, data, "--json").out)
    assert (
        scores["answers"] == 1440
        and scores["config"]["options"]["slots"] == 5
        and not scores["config"]["items"]
    )
    cli("predict", model, data, "--out", tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert list(predicted) == ["student", "item", "skill", "correct", "probability", "row"]
    assert ((predicted["probability"] >= 0.5) == predicted["correct"]).mean() == pytest.approx(
        scores["accuracy"]
    )
    assert "one of the inputs" in cli("predict", model, data, "--out", data, status=1).err
    assert "--overwrite" in cli("train", data, "--out", model, status=1).err
    cli("train", data, "--from", model, "--out", model, "--overwrite", "--epochs", 1)
    assert len(ktfast.load(model).record["history"]) == 1 and len(list(model.iterdir())) == 3


def test_cv_scores_each_answer_once_and_names_the_protocol(cli, data):
    result = json.loads(cli("cv", data, "--model", "pfa", "--json").out)
    assert [each["fold"] for each in result["folds"]] == [1, 2, 3, 4, 5] and result[
        "answers"
    ] == 1440
    assert result["auc"] == pytest.approx(sum(each["auc"] for each in result["folds"]) / 5)
    paper = cli("cv", data, "--model", "pfa", "--fold", 1, "--protocol", "paper")
    assert "paper protocol" in paper.out and "restart every 200" in paper.err
    assert "more than one of the five files" in cli("cv", *[data] * 5, status=1).err


def test_cv_spreads_folds_over_devices(data):
    alone, spread = (
        ktfast.cross_validate(data, "bkt", fold=[1, 2, 3], epochs=1, device=each, progress=False)
        for each in ("cpu", ["cpu", "cpu"])
    )
    assert [each["auc"] for each in spread["folds"]] == pytest.approx(
        [each["auc"] for each in alone["folds"]], abs=1e-5
    )


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"student": "only"}, [], "1 student"),
        ({"correct": 1}, [], "every training answer is correct"),
        ({}, ["--model=dkvmn", "--set", "slot=3"], "did you mean 'slots'"),
        ({}, ["--model=dkvmn", "--set", "slots=300"], "slots must be from 1 to 256"),
        ({}, ["--batch-size", "0"], "batch_size must be a whole number, 1 or more"),
        ({}, ["--device", "abacus"], "cannot use device"),
    ],
)
def test_refusals_are_one_line(cli, answers, tmp_path, change, flags, message):
    answers.assign(**change).to_csv(tmp_path / "a.csv", index=False)
    assert (
        message
        in cli(
            "train", tmp_path / "a.csv", "--out", tmp_path / "model", *flags, status=1
        ).err.splitlines()[-1]
    )
    assert not (tmp_path / "model").exists()


def test_inspect_demo_and_info(cli, data):
    assert re.search(
        r"answers +1,440\n.*nothing was merged or dropped", cli("inspect", data).out, re.S
    )
    model, truth = map(float, re.findall(r"AUC ([\d.]+)", cli("demo").out))
    assert 0.75 < model < truth
    shown = cli("info", "--check").out
    assert re.search(r"hyper_scan +cpu .* ok", shown) and "FAILED" not in shown


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ktfast", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "train" in result.stdout and not re.search(
        r"\| +(torch|pandas|numpy)$", result.stderr, re.M
    )


def test_ids_stay_text_in_spreadsheets(cli, hostile, tmp_path):
    for suffix in "csv", "xlsx", "parquet":
        cli("predict", *hostile, "--out", tmp_path / f"p.{suffix}")
    assert "'=1+1" in set(pd.read_csv(tmp_path / "p.csv")["item"])
    assert "=1+1" in set(pd.read_parquet(tmp_path / "p.parquet")["item"])
    assert {
        cell.data_type
        for cell in openpyxl.load_workbook(tmp_path / "p.xlsx").active["B"]
        if cell.value == "=1+1"
    } == {"s"}
    difficulty = pd.read_csv(io.StringIO(cli("difficulty", hostile[0]).out))
    assert "'@a" in set(difficulty["skill"]) and difficulty["difficulty"].dtype == float
    mastery = pd.read_csv(
        io.StringIO(
            cli(
                "mastery", *hostile, "--after-each", "--students", "student2", "--skills", "skill3"
            ).out
        )
    )
    assert mastery["answer"].tolist() == list(range(1, 25))
    assert "no student 'nobody'" in cli("mastery", *hostile, "--students", "nobody", status=1).err


def test_the_report_is_self_contained_and_inert(cli, hostile, tmp_path):
    name = HOSTILE["student"]["student1"]
    cli("report", *hostile, "--out", tmp_path / "r.html", "--students", name)
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        text.append,
    )
    parser.feed((tmp_path / "r.html").read_text("utf-8"))
    assert name in text and "b" not in {tag for tag, _ in tags}
    assert [each.get("type") for tag, each in tags if tag == "script"] == ["application/json", None]
    addresses = [each[key] for _, each in tags for key in each.keys() & {"src", "href"}]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    images = [
        base64.b64decode(
            attributes["src"].removeprefix("data:image/svg+xml;base64,"), validate=True
        )
        for tag, attributes in tags
        if tag == "img"
    ]
    drawn = "".join(piece for image in images for piece in ElementTree.fromstring(image).itertext())
    assert len(images) == 7 and HOSTILE["skill"]["skill1"] in drawn


def test_plots_are_figures(tracer, answers):
    figure = ktfast.plots.student_abilities(tracer, answers, "student1", answers=10)
    marks = sum(len(each.get_offsets()) for each in figure.axes[0].collections)
    assert (
        isinstance(figure, Figure)
        and marks == answers["skill"][:10].str.split("~~").str.len().sum()
    )


def test_mastery_past_its_limit_is_refused(tracer, answers, monkeypatch):
    monkeypatch.setattr("ktfast.inference.mastery.MOST_ROWS", 1000)
    with pytest.raises(ktfast.KtfastError, match="5,760 rows"):
        tracer.mastery(answers, after_each=True)


def test_processes_share_a_study(cli, data, tmp_path):
    pytest.importorskip("optuna")
    arguments = [
        "tune",
        data,
        "--model",
        "bkt",
        "--epochs",
        "2",
        "--trials",
        "2",
        "--study",
        tmp_path / "study.log",
        "--json",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "ktfast", *arguments], stdout=subprocess.DEVNULL
    ) as other:
        cli(*arguments)
    best = json.loads(cli(*arguments).out)
    assert other.returncode == 0 and best["trials"] == 6
    (fold,) = ktfast.cross_validate(data, "bkt", fold=1, progress=False, **best["settings"])[
        "folds"
    ]
    assert fold["validation"]["auc"] == pytest.approx(best["validation_auc"])
    assert fold["auc"] == pytest.approx(best["test"]["auc"])
