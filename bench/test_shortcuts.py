"""What each of the CPU's shortcuts gains on whole jobs. One that never gains 10% should go."""

import math

import pytest
import torch
from jobs import SKILLS, STEPS, pykt_step, trainer_for
from summary import OURS

from ktfast.ops import dense, dropout
from ktfast.ops.kernels import buffers

# No input reaches an infinite threshold, so PyTorch's own serves.
THRESHOLDS = {
    "torch's dropout": (dropout, "FEWEST_DROPPED"),
    "torch's product": (dense, "FEWEST_MULTIPLY_ADDS"),
    "torch's allocator": (buffers, "SMALLEST"),
}


@pytest.fixture(params=[OURS, *THRESHOLDS])
def who(request, device, monkeypatch):
    if device.type != "cpu":
        pytest.skip("the shortcuts are the CPU's")
    if request.param != OURS:
        monkeypatch.setattr(*THRESHOLDS[request.param], math.inf)
    return request.param


def test_shortcuts_in_pykt(who, device, measure):
    step, q = pykt_step(OURS, device), torch.randint(SKILLS, (64, STEPS), device=device)
    r = torch.randint_like(q, 2)
    job = "shortcuts: ten pykt.DKVMN steps"
    measure(job, who, lambda: [step(q, r, q >= 0) for _ in range(10)], 3, False, targets={})


@pytest.mark.parametrize(
    ("model", "sizes"), [("akt", {}), ("deep-irt-hn", {"slots": 50, "dim": 100})]
)
def test_shortcuts_in_an_epoch(model, sizes, who, folds, device, measure):
    trainer = trainer_for(folds, "default", model, device, **sizes)
    job = f"shortcuts: {model} ASSIST2009 epoch"
    measure(job, who, lambda: trainer.train_epoch(1), 1, False, targets={})
