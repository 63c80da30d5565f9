"""The docs' examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_the_layer_goes_into_a_model_in_ten_lines():
    source, names = python_blocks("docs/layers.md")[0], {}
    exec(source, names)
    torch.manual_seed(0)
    model = names["MyModel"](skills=5)
    skill, correct = torch.randint(5, (16, 12)), (torch.arange(16) % 2)[:, None].expand(16, 12)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        logits = model(skill, correct)
        torch.nn.functional.binary_cross_entropy_with_logits(logits, correct.float()).backward()
        optimizer.step()
    assert len([line for line in source.splitlines() if line]) <= 10
    assert ((logits > 0) == correct)[:, 2:].float().mean() > 0.95


def test_the_readme_examples(answers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    answers.to_csv("answers.csv", index=False)
    from_a_file, as_a_layer = python_blocks("README.md")
    exec(from_a_file, {})
    assert "[240 rows" in capsys.readouterr().out  # each student on each skill
    exec(as_a_layer, names := {})
    assert names["reads"].shape == names["values"].shape


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
