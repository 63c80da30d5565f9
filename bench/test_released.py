"""CPU epochs against those of version 0.1.0, which `--released` names a built checkout of."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from summary import OURS

import ktfast

ANSWERS = 100_000
TARGETS = {"dkt": 2, "dkt-forget": 2, "dkt-rich": 2, "deep-irt-hn": 1.3}
# Both versions run this. An epoch's time includes its validation, and the first's any pretraining.
SCRIPT = """
import json, sys, torch, ktfast
threads, model, data = json.loads(sys.argv[1])
torch.set_num_threads(threads)
tracer = ktfast.fit(data, model, epochs=3, device="cpu", progress=False)
print(json.dumps([ktfast.__file__, [epoch["seconds"] for epoch in tracer.record["history"]]]))
"""


@pytest.fixture(scope="module")
def data(folds):
    """Of a folder's files, the first few that have ANSWERS between them."""
    if isinstance(folds, str):
        return folds
    answers = np.cumsum([len(ktfast.read_log(each)) for each in folds])
    return [str(each.resolve()) for each in folds[: answers.searchsorted(ANSWERS) + 1]]


def epoch_seconds(checkout, model, data):
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, json.dumps([torch.get_num_threads(), model, data])],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )
    imported, seconds = json.loads(printed.splitlines()[-1])
    assert Path(imported).resolve().is_relative_to(checkout)
    return min(seconds[1:])


@pytest.mark.parametrize("model", TARGETS)
def test_epoch_against_the_release(model, data, pytestconfig):
    if not (released := pytestconfig.getoption("released")):
        pytest.skip("needs --released")
    name = data if isinstance(data, str) else f"part of {Path(data[0]).parent.name}"
    for who, checkout in ("0.1.0", released), (OURS, Path(ktfast.__file__).parents[1]):
        pytestconfig.results.append(
            {
                "job": f"{model}: CPU epoch of {name} with validation, defaults",
                "who": who,
                "seconds": epoch_seconds(checkout.resolve(), model, data),
                "bytes": None,
                "targets": {"0.1.0": TARGETS[model]},
            }
        )
