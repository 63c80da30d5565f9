"""CPU times against those of version 0.1.0, which `--released` names a built checkout of."""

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
print(json.dumps([ktfast.__file__, min(each["seconds"] for each in tracer.record["history"][1:])]))
"""
ONLINE = """
import json, statistics, time, torch, ktfast
torch.set_num_threads(1)
answers = ktfast.simulate(50, 400, skills=100).answers
student, seconds = ktfast.fit(answers, epochs=1, device="cpu", progress=False).student(), []
for item, skill, correct in answers[["item", "skill", "correct"]][:5000].to_numpy().tolist():
    started = time.perf_counter()
    student.predict(item, skill)
    student.update(item, skill, correct=correct)
    seconds.append(time.perf_counter() - started)
print(json.dumps([ktfast.__file__, statistics.median(seconds)]))
"""


@pytest.fixture(scope="module")
def data(folds):
    """Of a folder's files, the first few that have ANSWERS between them."""
    if isinstance(folds, str):
        return folds
    answers = np.cumsum([len(ktfast.read_log(each)) for each in folds])
    return [str(each.resolve()) for each in folds[: answers.searchsorted(ANSWERS) + 1]]


def seconds_in(checkout, script, arguments):
    printed = subprocess.check_output(
        [sys.executable, "-c", script, json.dumps(arguments)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )
    imported, seconds = json.loads(printed.splitlines()[-1])
    assert Path(imported).resolve().is_relative_to(checkout)
    return seconds


@pytest.fixture
def race(pytestconfig):
    """race(job, target, script, *arguments) runs the script in both versions."""
    if not (released := pytestconfig.getoption("released")):
        pytest.skip("needs --released")

    def run(job, target, script, *arguments):
        for who, checkout in ("0.1.0", released), (OURS, Path(ktfast.__file__).parents[1]):
            seconds = seconds_in(checkout.resolve(), script, arguments)
            result = {"job": job, "who": who, "seconds": seconds, "bytes": None}
            pytestconfig.results.append(result | {"targets": {"0.1.0": target}})

    return run


@pytest.mark.parametrize("model", TARGETS)
def test_epoch_against_the_release(model, data, race):
    name = data if isinstance(data, str) else f"part of {Path(data[0]).parent.name}"
    job = f"{model}: CPU epoch of {name} with validation, defaults"
    race(job, TARGETS[model], SCRIPT, torch.get_num_threads(), model, data)


def test_online_against_the_release(race):
    race("the default model: predict + update, one core", 2.5, ONLINE)
