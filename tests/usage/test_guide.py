"""The guide to writing a model, run from top to bottom."""

import re
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ktfast

GUIDE = Path(__file__).parents[2] / "docs/own-model.md"


@pytest.fixture(scope="module")
def guide(answers, tmp_path_factory):
    """The folder that it ran in, and the names that it defined."""
    folder, names = tmp_path_factory.mktemp("guide"), {}
    model, *steps = re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.S)
    (folder / "mine.py").write_text(model)
    tested = answers["student"].isin(answers["student"].unique()[:10])
    bundled = answers[tested].assign(bundle=answers["order"] // 3)
    for name, frame in ("answers", answers), ("training", answers[~tested]), ("test", bundled):
        frame.to_csv(folder / f"{name}.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        brief = partial(ktfast.compare, epochs=3, fold=1)
        patch.setattr(ktfast, "compare", brief)
        for step in steps:
            exec(step, names)
    yield folder, names
    del sys.modules["mine"]


def test_the_guide(guide):
    folder, names = guide
    assert len((folder / "mine.py").read_text().splitlines()) <= 30
    table = names["result"].table
    assert table["model"].tolist() == ["Mine", "pfa", "irt", "bkt", "dkvmn"]
    assert table["auc"][0] > 0.6 and table["difference_low"][1:].notna().all()
    assert "| Mine " in (folder / "comparison/comparison.md").read_text("utf-8")
    assert isinstance(names["tracer"], ktfast.Tracer)
    assert names["tracer"].settings.options["dim"] == 16

    logged = EventAccumulator(str(folder / "logs")).Reload().Scalars("auc")
    assert [each.step for each in logged] == [1, 2, 3] and 0.4 < logged[-1].value < 1

    # The loop's model sees no answer of a bundle until the next bundle.
    batch = names["test"].padded([names["test"][0]])
    opening = batch["known"][0, 10]
    flipped = batch["correct"] ^ (batch["known"] == opening)
    moved = names["logits"](batch) != names["logits"](batch | {"correct": flipped})
    assert (batch["known"] == opening).sum() == 3
    assert not moved[batch["known"][0] <= opening].any() and torch.any(moved)
