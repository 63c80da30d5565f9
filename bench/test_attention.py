"""AKT's fused attention against pyKT's and blockwise PyTorch, and pyKT's AKT with `install()`."""

import importlib

import baselines
import numpy as np
import pytest
import torch
from jobs import SKILLS, STEPS
from summary import OURS, TENSOR_CORES
from torch.nn.functional import binary_cross_entropy

import ktfast
from ktfast.ops.accuracy import relative_error

# The defaults of pyKT's training script, and about ASSIST2009's count of items.
AKT = {"d_model": 256, "d_ff": 512, "num_attn_heads": 8, "n_blocks": 4, "dropout": 0.2}
BATCH, ITEMS = 64, 17_000
PYKT_SHAPE = (BATCH, STEPS, 8, 32)  # windows, steps, heads, width


def fused_attention(keys, values, rates):
    return ktfast.ops.monotonic_attention(keys, keys, values, rates, strict=True)


def half_attention(keys, values, rates):
    with ktfast.ops.tensor_cores():
        return fused_attention(keys, values, rates)


def eager_attention(keys, values, rates):
    lengths = np.full(len(keys), keys.shape[1])
    rows = keys.flatten(0, 1), values.flatten(0, 1)
    return baselines.blockwise_attention(*rows, rates, lengths, True).view_as(keys)


def pykt_attention(keys, values, rates):
    """Its rates go through a softplus, and its tensors are `[windows, heads, steps, width]`."""
    theirs = pytest.importorskip("pykt.models.akt").attention
    keys, values = (each.unflatten(2, (len(rates), -1)).transpose(1, 2) for each in (keys, values))
    mask = keys.new_ones(keys.shape[2], keys.shape[2]).tril(-1)
    raw = rates.expm1().log().view(-1, 1, 1)
    reads = theirs(keys, keys, values, keys.shape[3], mask, lambda x: x, True, raw)
    return reads.transpose(1, 2).flatten(2)


RUNS = {
    OURS: fused_attention,
    TENSOR_CORES: half_attention,
    "eager": eager_attention,
    "pyKT": pykt_attention,
}


@pytest.fixture(autouse=True)
def pykt_can_run(who, device):
    if who == "pyKT" and (device.type == "cuda") != torch.cuda.is_available():
        pytest.skip("pyKT takes a GPU whenever there is one")


@pytest.mark.parametrize("who", RUNS)
@pytest.mark.parametrize(
    "shape", [(12, 200, 4, 32), (24, 200, 8, 32), (100, 20, 3, 10), PYKT_SHAPE], ids=str
)
def test_attention(shape, who, device, measure):
    if (shape == PYKT_SHAPE or who == TENSOR_CORES) and device.type != "cuda":
        pytest.skip("needs a GPU")
    windows, steps, heads, width = shape
    keys, values, seed = torch.randn(3, windows, steps, heads * width, device=device) / 2
    rates = 0.1 + torch.rand(heads, device=device) / 2
    inputs = [each.requires_grad_() for each in (keys, values, rates)]

    def run(attend=RUNS[who]):
        reads = attend(*inputs)
        return [reads.detach(), *torch.autograd.grad(reads, inputs, seed)]

    assert max(map(relative_error, run(), run(eager_attention))) < 1e-2
    measure(
        f"attention {'x'.join(map(str, shape))} train",
        who,
        run,
        answers=windows * steps,
        flops=6 * windows * heads * width * steps * (steps - 1),  # two products forward, four back
        targets={"fastest": 2} | ({"pyKT": 10} if shape == PYKT_SHAPE else {}),
    )


@pytest.mark.parametrize("who", [OURS, "pyKT"])
def test_akt_step(who, device, measure):
    builder = pytest.importorskip("pykt.models.init_model")
    modules = [builder, *map(importlib.import_module, ["pykt.models.akt", "pykt.models.akt_que"])]
    originals = [dict(vars(module)) for module in modules]
    sizes = {"num_c": SKILLS, "num_q": ITEMS, "emb_path": ""}
    theirs = builder.init_model("akt", AKT, sizes, "qid").to(device).eval()
    ktfast.pykt.install()
    ours = builder.init_model("akt", AKT, sizes, "qid").to(device).eval()
    for module, original in zip(modules, originals, strict=True):
        vars(module).update(original)
    ours.load_state_dict(theirs.state_dict())
    inputs = [torch.randint(count, (BATCH, STEPS), device=device) for count in (SKILLS, 2, ITEMS)]
    if who == "pyKT":
        with torch.no_grad():
            found, expected = (model(*(each[:2] for each in inputs))[0] for model in (ours, theirs))
        assert (found - expected).abs().max() < 1e-5
    model = (ours if who == OURS else theirs).train()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        probabilities, penalty = model(*inputs)
        (binary_cross_entropy(probabilities, inputs[1].float()) + penalty).backward()
        optimizer.step()

    on_cpu = device.type == "cpu"
    measure(
        f"pykt.AKT step {BATCH}x{STEPS}x{AKT['d_model']}",
        who,
        step,
        rounds=1 if on_cpu else None,
        answers=BATCH * STEPS,
        targets={"pyKT": 3 if on_cpu else 1},
        memory_targets={"pyKT": 3},
    )
