"""The attention's reference, its arguments, and the op inside the rest of PyTorch."""

import pytest
import torch

from ktfast import ops
from ktfast.ops.accuracy import relative_error
from ktfast.ops.kernels import attention
from ktfast.ops.verify import AttentionCase, differentiate

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
everywhere = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def one_step_at_a_time(case, inputs):
    """(11) to (13), as they are written."""
    queries, keys, values = (
        inputs[name].unflatten(1, (case.heads, -1)) for name in ("queries", "keys", "values")
    )
    reads = []
    for window in torch.arange(len(keys)).split(case.lengths):
        for now in window:
            seen = window[window <= now - int(case.strict)]
            scores = (keys[seen] * queries[now]).sum(-1) / case.width**0.5
            later = (seen[:, None] < seen).double() @ scores.detach().softmax(0)
            distance = (later * (now - seen)[:, None]).sqrt()
            fading = (-inputs["rates"][now] * distance).exp().clamp(min=case.floor)
            reads.append(((scores * fading).softmax(0)[..., None] * values[seen]).sum(0).flatten())
    return (torch.stack(reads),)


@pytest.mark.parametrize(("strict", "floor"), [(False, 0), (True, 0.2)])
def test_the_reference_follows_the_equations(strict, floor):
    case = AttentionCase((3, 21, 1), 2, 3, packed=True, strict=strict, floor=floor)
    inputs = {name: each.double() for name, each in case.inputs().items()}
    found = differentiate(case.run, inputs)
    expected = differentiate(lambda named: one_step_at_a_time(case, named), inputs)
    assert max(relative_error(found[name], expected[name]) for name in expected) < 1e-12


def test_dropouts_draws_are_independent():
    rows, columns = torch.arange(500)[:, None], torch.arange(400)
    mask, other = (ops.reference.kept(rows, columns, 0.3, torch.tensor(seed)) for seed in (0, 1))
    assert mask.float().mean() == pytest.approx(0.7, abs=0.004)
    for neighbour in other, mask.roll(1, 0), mask.roll(1, 1), other.roll(1, 0), other.roll(1, 1):
        assert (mask & neighbour).float().mean() == pytest.approx(0.49, abs=0.005)


def test_nothing_of_size_steps_by_steps_is_saved():
    rows, sizes = torch.rand(1, 300, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda x: x):
        ops.monotonic_attention(rows, rows, rows, torch.ones(2), dropout=0.1)
    assert max(sizes) == rows.numel()


@everywhere
@pytest.mark.parametrize("packed", [False, True])
def test_opcheck(packed, where):
    case = AttentionCase((5, 0, 3), 2, 3, packed)
    inputs = {name: each.to(where) for name, each in case.inputs().items()}
    rows = [inputs[name] for name in attention.Inputs._fields[:4]]
    arguments = (
        *rows,
        torch.tensor(case.lengths),
        torch.tensor(1, device=where),
        True,
        0.1,
        0.01,
        False,
    )
    outputs = attention.op(*arguments)
    backward = torch.ops.ktfast.monotonic_attention_backward.default
    reports = [torch.library.opcheck(backward, (rows[0] + 1, *outputs, *arguments))]
    for each in rows:
        each.requires_grad_()
    reports.append(torch.library.opcheck(attention.op, arguments))
    assert {result for report in reports for result in report.values()} == {"SUCCESS"}


@everywhere
def test_compiles_as_one_graph(where):
    def attend(inputs):
        keys, values, rates = inputs["keys"], inputs["values"], inputs["rates"]
        return (ops.monotonic_attention(keys, keys, values, rates, strict=True, dropout=0.2),)

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    for steps in 7, 40:  # the second compiles with symbolic sizes
        case = AttentionCase((steps, steps), 2, 3, tied=True)
        inputs, results = {name: each.to(where) for name, each in case.inputs().items()}, []
        for run in compiled, attend:
            torch.manual_seed(0)
            results.append(differentiate(run, inputs))
        torch.testing.assert_close(*results)


@everywhere
def test_autocast_and_half_inputs_compute_in_float32(where):
    case = AttentionCase((9,), 2, 4)
    halves = {name: each.to(where).half() for name, each in case.inputs().items()}
    (expected,) = case.run({name: each.float() for name, each in halves.items()})
    with torch.autocast(where, torch.float16):
        assert torch.equal(case.run(halves)[0], expected.half())


ROWS = torch.zeros(2, 5, 6)
PACKED = dict.fromkeys(["queries", "keys", "values"], ROWS[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queries": ROWS[None]}, "queries must have 2 or 3 dimensions"),
        ({"keys": ROWS[:, :4]}, r"keys must have shape \[2, 5, 6\]; got \[2, 4, 6\]"),
        ({"values": ROWS.double()}, "values is torch.float64, but queries is torch.float32"),
        ({"values": ROWS.to("meta")}, "values is on meta, but queries is on cpu"),
        ({"rates": [1.0]}, "rates must be a tensor"),
        ({"rates": torch.ones(4)}, "4 heads, which must divide the 6 columns"),
        ({"rates": torch.ones(5, 3)}, r"rates must have shape \[3\] or \[2, 5, 3\]"),
        ({"lengths": torch.tensor([5, 6])}, "lengths must be from 0 to 5"),
        (PACKED, "lengths must be an int64 or int32 tensor"),
        (PACKED | {"lengths": torch.tensor([2, 2])}, "lengths must add up to the 5 rows"),
        ({"dropout": 1.0}, "dropout must be from 0 to under 1"),
        ({"floor": None}, "floor must be a number"),
        ({"seed": 3}, "seed must be an int64 tensor"),
    ],
)
def test_a_wrong_argument_is_named(changes, message):
    arguments = {"queries": ROWS, "keys": ROWS, "values": ROWS, "rates": torch.ones(3)}
    with pytest.raises((TypeError, ValueError), match=f"monotonic_attention: .*{message}"):
        ops.monotonic_attention(**arguments | changes)
