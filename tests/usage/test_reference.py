"""Every public call has types and a docstring whose example runs, and the page is up to date."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import pytest
import torch
from docstring_parser import google

import ktfast

ROOT = Path(__file__).parents[2]
reference = runpy.run_path(str(ROOT / "scripts/reference.py"))
PUBLIC = dict(reference["public"]())


@pytest.mark.parametrize("name", PUBLIC)
def test_types_and_docstring(name):
    value = PUBLIC[name]
    doc, parameters = google.parse(inspect.getdoc(value)), reference["parameters"](value)
    assert doc.short_description
    assert all(each.annotation is not each.empty for each in parameters)
    if inspect.isroutine(value) or parameters:
        described = {each.arg_name.lstrip("*") for each in doc.params if each.args[0] == "param"}
        assert described == {each.name for each in parameters}
        owner = PUBLIC.get(f"ktfast.{name.partition('.')[0]}")
        assert doc.examples or (
            owner in (ktfast.Model, ktfast.Batch) and "Example" in owner.__doc__
        )
    if inspect.isroutine(value):
        assert bool(doc.returns) == (inspect.signature(value).return_annotation is not None)


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in str(PUBLIC[name].__doc__)])
def test_example(name, answers, tracer, tmp_path, monkeypatch):
    if name == "ktfast.pykt.install":  # which must not outlast the test
        theirs = pytest.importorskip("pykt.models.init_model")
        for each in "DKVMN", "DeepIRT":
            monkeypatch.setattr(theirs, each, getattr(theirs, each))
    monkeypatch.chdir(tmp_path)
    names = {"ktfast": ktfast, "torch": torch, "answers": answers.copy(), "tracer": tracer}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, "", 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


def test_the_page_is_up_to_date():
    assert reference["PAGE"].read_text("utf-8") == reference["page"](), "run scripts/reference.py"


def test_the_names_in_the_docs_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    for name in {*re.findall(r"\bktfast\.([a-zA-Z]\w*)", text), "TrainingStopped"} - {
        "models",
        "zip",
    }:
        assert name in ktfast.__all__ and getattr(ktfast, name)


def test_a_plot_shows_in_a_notebook(tracer):
    assert ktfast.plots.learning_curves(tracer)._repr_png_().startswith(b"\x89PNG")
