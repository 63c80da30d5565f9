"""Every model through every public call, on a device that is not the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration

from ktfast.models import MODELS

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this PyTorch cannot make a device in Python",
)


def run(script):
    paths = [ROOT / "tests/emulator", ROOT / "scripts", *sys.path]
    return subprocess.run(
        [sys.executable, "-c", f"import pretend_device; pretend_device.install()\n{script}"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )


def test_every_call_agrees_with_the_cpu():
    result = run("import check_calls; check_calls.main('pretend')")
    verdicts = {line.split()[0]: line.split()[-1] for line in result.stdout.splitlines()}
    assert verdicts == dict.fromkeys(MODELS, "ok"), result.stdout + result.stderr[-4000:]


@pytest.fixture(scope="module")
def step_counts():
    result = run("import step_counts; step_counts.main([])")
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(result.stdout)


@pytest.mark.xdist_group("step_counts")
@pytest.mark.parametrize("model", MODELS)
def test_a_training_step_never_waits_and_uploads_little(model, step_counts):
    counts = step_counts[model]
    assert counts["waits"] == 0
    if model.startswith(("dkvmn", "deep-irt", "dkt", "akt")):
        assert 0 < counts["ops"] <= {"akt": 300, "deep-irt-plus": 112}.get(model, 100)
    assert counts["uploads"] <= 3


def test_the_device_refuses_what_a_gpu_would_and_counts_waits():
    result = run("""
import torch
host, there = torch.ones(2), torch.ones(2, device="pretend")
assert (there * host[0])[torch.tensor([1])].cpu().tolist() == [1]
for fault in there.numpy, lambda: there + host, lambda: host[there.long()]:
    try:
        fault()
    except (RuntimeError, TypeError):
        print("refused")

pretend_device.work.clear()
there.cpu(), there.tolist(), float(there[0]), there[there > 0], host.to("pretend")
print(sum(count for (kind, _), count in pretend_device.work.items() if kind == "waits"))
""")
    assert result.stdout.split() == ["refused"] * 3 + ["5"], result.stderr
