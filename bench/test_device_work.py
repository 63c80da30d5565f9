"""What a training step asks of a device, and five folds on one GPU. A missed limit fails."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from summary import OURS

import ktfast
from ktfast.models import MODELS

COUNTER = Path(__file__).parents[1] / "tests/emulator/step_counts.py"
MOST_OPS = {name: 100 for name in MODELS if name.startswith(("dkvmn", "deep-irt", "dkt"))} | {
    "akt": 300
}
MOST_UPLOADS, H100_SECONDS = 3, 30


@pytest.fixture(scope="module")
def step_counts(folds):
    """On the pretend device, which needs a process to itself."""
    data = [folds] if isinstance(folds, str) else folds
    counted = subprocess.run(
        [sys.executable, COUNTER, "--data", *data], stdout=subprocess.PIPE, check=True
    )
    return json.loads(counted.stdout)


@pytest.mark.parametrize("model", MODELS)
def test_work_in_a_step(model, step_counts, capsys):
    ops, uploads, waits = (step_counts[model][kind] for kind in ("ops", "uploads", "waits"))
    with capsys.disabled():
        print(f"\n{model}: {ops} device ops, {uploads} uploads and {waits} host waits a step")
    assert waits == 0 and uploads <= MOST_UPLOADS
    if model in MOST_OPS:
        assert ops <= MOST_OPS[model]


def test_five_folds_side_by_side(folds, device, measure, pytestconfig):
    if device.type != "cuda":
        pytest.skip("a GPU target")
    log, losses = ktfast.read_log(folds), {}

    def run(width):
        scores = ktfast.cross_validate(
            log, "deep-irt-hn", slots=50, dim=100, device=device, side_by_side=width, progress=False
        )
        losses[width] = [each["loss"] for each in scores["folds"]]

    ktfast.cross_validate(log, "deep-irt-hn", slots=50, dim=100, device=device, fold=1, epochs=1)
    job = "deep-irt-hn: five ASSIST2009 folds, N=50, d=100"
    timing = {"rounds": 1, "memory": False}
    limit = f"{H100_SECONDS} s on an H100"
    shared = measure(f"{job}, side by side", OURS, lambda: run(None), limit=limit, **timing)
    started = time.perf_counter()
    run(1)
    in_turn = time.perf_counter() - started
    pytestconfig.results.append(
        {"job": f"{job}, in turn", "who": OURS, "seconds": in_turn, "bytes": None}
    )
    assert losses[None] == losses[1]
    assert shared["seconds"] < in_turn
    if "H100" in torch.cuda.get_device_name(device):
        assert shared["seconds"] < H100_SECONDS
