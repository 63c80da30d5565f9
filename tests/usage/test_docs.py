"""The docs' examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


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


def test_the_readme_example(answers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answers.to_csv("answers.csv", index=False)
    names = {}
    exec(python_blocks("README.md")[0], names)
    assert names["student"].answers == 1


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
