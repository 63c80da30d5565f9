"""AKT's fused attention, against pyKT's and against the blockwise PyTorch that GPUs run."""

import numpy as np
import pytest
import torch
from summary import OURS

from ktfast.ops import attention
from ktfast.ops.accuracy import relative_error


def pykt_attention(keys, values, rates, lengths, strict):
    """Its rates go through a softplus, and its tensors are `[windows, heads, steps, width]`."""
    theirs = pytest.importorskip("pykt.models.akt").attention
    keys, values = (
        each.view(len(lengths), lengths[0], len(rates), -1).transpose(1, 2)
        for each in (keys, values)
    )
    mask = keys.new_ones(lengths[0], lengths[0]).tril(-strict)
    raw = rates.expm1().log().view(-1, 1, 1)
    reads = theirs(keys, keys, values, keys.shape[3], mask, lambda x: x, strict, raw)
    return reads.transpose(1, 2).flatten(2).flatten(0, 1)


RUNS = {OURS: attention.monotonic_attention, "eager": attention.reference, "pyKT": pykt_attention}


@pytest.mark.parametrize("who", RUNS)
@pytest.mark.parametrize("shape", [(12, 200, 4, 32), (24, 200, 8, 32), (100, 20, 3, 10)], ids=str)
def test_attention(shape, who, device, measure):
    if device.type != "cpu":
        pytest.skip("only the CPU has a fused attention")
    windows, steps, heads, width = shape
    keys, values, seed = torch.randn(3, windows * steps, heads * width) / 2
    inputs = [each.requires_grad_() for each in (keys, values, 0.1 + torch.rand(heads) / 2)]

    def run(attend=RUNS[who]):
        reads = attend(*inputs, np.full(windows, steps), True)
        return [reads.detach(), *torch.autograd.grad(reads, inputs, seed)]

    assert max(map(relative_error, run(), run(attention.reference))) < 1e-2
    job = f"attention {'x'.join(map(str, shape))} train"
    measure(job, who, run, answers=windows * steps, targets={"fastest": 2})
