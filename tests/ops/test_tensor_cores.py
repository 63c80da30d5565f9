"""The hypernetwork and the attention on tensor cores, on a GPU or under the emulator."""

from dataclasses import replace

import pytest
import torch

from ktfast import ops
from ktfast.ops.accuracy import HALF_TOLERANCE, TOLERANCE, relative_error
from ktfast.ops.kernels import backends
from ktfast.ops.verify import ATTENTION_CASES, AttentionCase, Case, differentiate, errors

CASES = [
    Case((3, 0, 2), 20, 50, rounds=2, shared=True, half=True),
    Case((2, 1), 20, 50, rounds=0, lags=1, packed=True, half=True),
    Case((3,), 50, 100, rounds=2, half=True),
    Case((2, 1), 56, 112, rounds=3, lags=1, half=True),
    Case((0, 3), 25, 64, rounds=1, lags=2, half=True),
    Case((0, 0), 4, 5, rounds=2, lags=1, half=True),
]
SMALL = Case((4, 2), 9, 30, rounds=2, lags=1, half=True)


@pytest.fixture(autouse=True)
def needs_tensor_cores(device):
    if backends.backend_for(device).is_cpu:
        pytest.skip("the CPU kernels are float32")


def on(device, case):
    return {name: each.to(device) for name, each in case.inputs().items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.slots}x{case.dim}-{case.lags}")
def test_matches_reference(case, device):
    found = errors(case, device)
    assert max(found.values()) <= HALF_TOLERANCE, found
    assert found["reads"] > 1e-6 or not sum(case.lengths)  # or float32 ran


@pytest.mark.parametrize("case", ATTENTION_CASES, ids=lambda case: case.width)
def test_attention_matches_reference(case, device):
    found = errors(replace(case, half=True), device)
    assert TOLERANCE < max(found.values()) <= HALF_TOLERANCE, found


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e4, 1e30])
@pytest.mark.parametrize(
    "case", [SMALL, AttentionCase((9,), 1, 8, half=True)], ids=["hyper", "akt"]
)
def test_any_loss_scale_is_as_accurate(case, scale, device):
    def scaled(inputs):
        return tuple(scale * each for each in case.run(inputs))

    expected = differentiate(scaled, {name: each.double() for name, each in case.inputs().items()})
    got = differentiate(scaled, on(device, case))
    assert max(relative_error(got[name], expected[name]) for name in got) <= HALF_TOLERANCE


def test_each_student_has_a_scale_of_its_own(device):
    def lopsided(inputs):
        factors = torch.tensor([1e6, 1e-6]).to(inputs["values"])
        return tuple((each.movedim(0, -1) * factors).movedim(-1, 0) for each in SMALL.run(inputs))

    expected = differentiate(
        lopsided, {name: each.double() for name, each in SMALL.inputs().items()}
    )
    got = differentiate(lopsided, on(device, SMALL))
    assert max(relative_error(got[name], expected[name]) for name in got) <= HALF_TOLERANCE
    assert relative_error(got["values"][1], expected["values"][1]) <= HALF_TOLERANCE


def test_steps_without_a_gradient_do_not_drown_the_others(device):
    def first_reads(inputs):
        reads, state = SMALL.run(inputs)
        return 1e-12 * reads[:, :3], 0 * state

    inputs = SMALL.inputs()
    expected = differentiate(first_reads, {name: each.double() for name, each in inputs.items()})
    got = differentiate(first_reads, on(device, SMALL))
    assert max(relative_error(got[name], expected[name]) for name in got) <= HALF_TOLERANCE


def test_a_memory_at_the_clamp_does_not_overflow(device):
    case = Case((2,), 4, 6, rounds=1, deltas=(1.0, 3.0), half=True)
    inputs = case.inputs()
    inputs["state"][0, 0, :2] = 3e4 * inputs["state"][0, 0, :2].sign()
    for name in "pool_weight", "erase_memory_weight", "mix_memory_weight", "add_memory_weight":
        inputs[name] *= 1e-4  # so that no gate saturates
    assert max(errors(case, device, inputs).values()) <= 3 * HALF_TOLERANCE


def test_padding_is_never_read(device):
    inputs = SMALL.inputs()
    inputs["weights"][1, 2:] = inputs["values"][1, 2:] = torch.nan
    assert max(errors(SMALL, device, inputs).values()) <= HALF_TOLERANCE


def test_an_infinite_gradient_reaches_the_matrices(device):
    """GradScaler relies on seeing it."""
    inputs = {name: each.requires_grad_() for name, each in on(device, SMALL).items()}
    (SMALL.run(inputs)[0].sum() * torch.inf).backward()
    assert not inputs["add_mix_weight"].grad.isfinite().all()


def test_past_the_budget(device, set_budget):
    set_budget(20_000)
    assert max(errors(SMALL, device).values()) <= HALF_TOLERANCE


def test_the_tape_is_float16_and_the_outputs_float32(device):
    inputs, saved = on(device, SMALL), []
    inputs["state"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        reads, state = SMALL.run(inputs)
    assert max(saved, key=torch.numel).dtype is torch.float16
    assert reads.dtype is state.dtype is torch.float32
    with torch.no_grad():
        assert torch.equal(SMALL.run(inputs)[0], reads)


@pytest.mark.parametrize(("slots", "dim"), [(57, 8), (3, 113)])
def test_larger_sizes_stay_float32(slots, dim, device):
    case = replace(SMALL, lengths=(2,), slots=slots, dim=dim)
    assert max(errors(case, device).values()) <= TOLERANCE


def test_autocast_selects_them_unless_told_not_to(device):
    inputs = on(device, SMALL)
    parameters = ops.HyperParameters(*map(inputs.get, ops.HyperParameters._fields))

    def reads():
        rows = inputs["weights"], inputs["values"], inputs["state"]
        return ops.hyper_scan(*rows, parameters, 2, SMALL.deltas, torch.tensor(SMALL.lengths))[0]

    half, single = SMALL.run(inputs)[0], replace(SMALL, half=False).run(inputs)[0]
    assert not torch.equal(half, single) and torch.equal(reads(), single)
    with torch.autocast(device.type, torch.float16):
        assert torch.equal(reads(), half)
        with ops.tensor_cores(False):
            assert torch.equal(reads(), single)
