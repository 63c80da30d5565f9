"""Every build of the kernels against the float64 reference. The emulator runs this file too."""

from dataclasses import replace

import pytest
import torch

from ktfast.ops import checks
from ktfast.ops.accuracy import TOLERANCE, relative_error
from ktfast.ops.verify import Case, differentiate, errors

MEMORY = [
    Case((1,), 1, 1),
    Case((5, 0, 37, 1), 7, 19),
    Case((0, 16, 0, 33, 15, 32, 0), 20, 48, packed=True),
    Case((35, 3), 50, 100, packed=True, shared=True),
    Case((70,), 3, 70, shared=True),
    Case((3, 2), 256, 21),
    Case((2,), 65, 256, packed=True),
    Case((0, 0), 4, 5),
    Case((0, 0), 4, 5, packed=True),
    Case((), 4, 5),
]
HYPER = [
    Case((2,), 1, 1, rounds=1),
    Case((4, 0, 1), 7, 19, rounds=2),
    Case((3, 0, 2), 20, 50, rounds=0, packed=True, shared=True),
    Case((0, 4, 1), 5, 9, rounds=8, lags=1),
    Case((8, 2), 3, 17, rounds=1, lags=5, packed=True),
    Case((2, 1), 50, 100, rounds=3, lags=1, shared=True),
    Case((2,), 43, 256, rounds=1, lags=1, packed=True),
    Case((2,), 256, 37, rounds=2),
    Case((4, 1), 13, 33, rounds=1, lags=1),  # one column past whole vectors
    Case((0, 0), 4, 5, rounds=2, lags=1),
    Case((), 4, 5, rounds=2, packed=True),
]
ONE_OF_EACH = [Case((21, 6, 0), 7, 19), Case((5, 2, 0), 6, 9, rounds=2, lags=2)]


def name(case):
    return "-".join(
        map(
            str,
            [
                "memory" if case.rounds is None else "hyper",
                len(case.lengths),
                case.slots,
                case.dim,
                case.lags,
                case.packed,
            ],
        )
    )


def assert_accurate(found):
    assert max(found.values()) <= TOLERANCE, found


def on(device, inputs):
    return {name: each.to(device) for name, each in inputs.items()}


@pytest.mark.parametrize("case", MEMORY + HYPER, ids=name)
def test_matches_reference(case, device):
    assert_accurate(errors(case, device))


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=name)
def test_strided_inputs_and_gradients(case, device):
    def strided(inputs):
        reads, state = case.run(
            {name: torch.stack([each, each], -1)[..., 0] for name, each in inputs.items()}
        )
        return reads.sum(), state.sum()  # whose gradients have stride 0

    expected = differentiate(strided, {name: each.double() for name, each in case.inputs().items()})
    got = differentiate(strided, on(device, case.inputs()))
    assert_accurate({name: relative_error(got[name], expected[name]) for name in got})


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=name)
def test_two_pieces_equal_the_whole(case, device):
    def in_pieces(inputs):
        reads, lengths = [], torch.tensor(case.lengths)
        for steps, own in (
            (slice(3), lengths.clamp(max=3)),
            (slice(3, None), (lengths - 3).clamp(min=0)),
        ):
            rows = {
                name: inputs[name][:, steps]
                for name in inputs.keys() & {"weights", "values", "erase", "add"}
            }
            read, state = case.run(inputs | rows, own)
            reads.append(read)
            inputs = inputs | {"state": state}
        return torch.cat(reads, 1), state

    whole, pieces = (differentiate(run, on(device, case.inputs())) for run in (case.run, in_pieces))
    assert max(relative_error(pieces[name], whole[name]) for name in whole) < 1e-5


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=name)
def test_inference_equals_training(case, device):
    inputs = on(device, case.inputs())
    trained = differentiate(case.run, inputs)
    reads, state = case.run(inputs)
    assert torch.equal(reads, trained["reads"]) and torch.equal(state, trained["last state"])


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=name)
def test_padding_is_never_read(case, device):
    inputs = case.inputs()
    for name in inputs.keys() & {"weights", "values", "erase", "add"}:
        for student, length in enumerate(case.lengths):
            inputs[name][student, length:] = torch.nan
    assert_accurate(errors(case, device, inputs))


@pytest.mark.parametrize("budget", [0, 9000])
@pytest.mark.parametrize(
    "case",
    [
        Case((18, 5, 0), 9, 240, shared=True),
        Case((4, 1, 0, 2), 5, 9, rounds=1, lags=1, packed=True),
    ],
    ids=name,
)
def test_past_the_budget(case, budget, device, set_budget):
    set_budget(budget)
    assert_accurate(errors(case, device))


def test_a_full_erase_has_finite_gradients(device):
    case = Case((9,), 1, 5)
    assert_accurate(errors(case, device, case.inputs() | {"erase": torch.ones(1, 9, 5)}))


def test_the_clamp_holds_and_stops_gradients(device):
    case = Case((2,), 4, 6, rounds=1, deltas=(1.0, 3.0))
    inputs = case.inputs()
    inputs["state"][0, 0, :2] *= 1e5
    for name in "pool_weight", "erase_memory_weight", "mix_memory_weight", "add_memory_weight":
        inputs[name] *= 1e-4  # so that no gate saturates
    assert_accurate(errors(case, device, inputs))
    assert 5e3 < case.run(on(device, inputs))[1].abs().max() <= 1e4


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=name)
def test_nan_reaches_only_its_own_student(case, device):
    inputs = case.inputs()
    inputs["state"][0] = torch.nan
    reads, state = case.run(on(device, inputs))
    assert reads[0].isnan().all() and state[0].isnan().all() and state[1:].isfinite().all()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("case", ONE_OF_EACH, ids=name)
def test_kernels_bound_lengths_that_python_did_not_read(case, packed, device, monkeypatch):
    case = replace(case, lengths=(0, 3, 3 * (not packed)), packed=packed)
    inputs = on(device, case.inputs())
    expected = case.run(inputs)
    monkeypatch.setattr(checks, "length_values", lambda *arguments: [])
    got = case.run(inputs, torch.tensor([-5, 10**12, 7], device=device))
    assert all(map(torch.equal, got, expected))
