"""Both ops against each baseline, at every shape."""

from contextlib import nullcontext
from functools import lru_cache

import baselines
import pytest
import torch
from shapes import SHAPES
from summary import OURS, PACKED, REPLAYED, TENSOR_CORES

from ktfast import ops
from ktfast.ops.accuracy import HALF_TOLERANCE, relative_error
from ktfast.ops.kernels import backends

ROWS = ("weights", "values", "erase", "add")


def runner(shape, who, device):
    """A call that returns the reads and, in training, the gradients."""
    case, lengths = shape.case(), torch.tensor(shape.lengths())
    live = torch.arange(shape.steps) < lengths[:, None]
    inputs, seed = (
        case.inputs(),
        torch.randn(*live.shape, shape.dim, generator=torch.Generator().manual_seed(0))
        * live[..., None],
    )
    if who == PACKED:
        inputs, seed = (
            {name: each[live] if name in ROWS else each for name, each in inputs.items()},
            seed[live],
        )
    inputs, seed = (
        {name: each.to(device).requires_grad_(shape.training) for name, each in inputs.items()},
        seed.to(device),
    )
    rows, state, lengths = (
        [inputs[name] for name in ROWS if name in inputs],
        inputs["state"],
        lengths if who == PACKED else None,
    )
    parameters = ops.HyperParameters(*map(inputs.get, ops.HyperParameters._fields))
    step = baselines.memory_step if shape.lags is None else baselines.hyper_step
    step = baselines.compiled(step) if "compiled" in who else step

    def scan():
        if who.startswith(OURS) and shape.lags is None:
            return (ops.memory_scan_packed if who == PACKED else ops.memory_scan)(
                *rows, state, lengths
            )[0]
        if who.startswith(OURS):
            return (ops.hyper_scan_packed if who == PACKED else ops.hyper_scan)(
                *rows, state, parameters, 2, case.deltas, lengths=lengths
            )[0]
        memories = baselines.first_memories(state, shape.students, shape.lags or 0)
        if shape.lags is None:
            return baselines.loop(step, memories[0], rows)
        return baselines.loop(step, memories, rows, parameters, case.deltas)

    def run():
        with ops.tensor_cores(True) if who == TENSOR_CORES else nullcontext():
            reads = scan()
        return [
            reads.detach(),
            *(torch.autograd.grad(reads, [*inputs.values()], seed) if shape.training else ()),
        ]

    return baselines.replayed(run) if "graph" in who else run, live.to(device)


@lru_cache(maxsize=1)
def expected(shape, device):
    return runner(shape, "eager", device)[0]()


def contenders(shape):
    ours = [OURS, *[PACKED] * shape.ragged, REPLAYED if shape.lags is None else TENSOR_CORES]
    return [*ours, "eager", "compiled", "eager graph", "compiled graph"]


@pytest.mark.parametrize(
    ("shape", "who"),
    [
        pytest.param(
            shape, who, id=f"{'target ' * (shape.cpu_target > 1)}{shape} {who}".replace(" ", "-")
        )
        for shape in SHAPES
        for who in contenders(shape)
    ],
)
def test_scan(shape, who, device, measure):
    half = who == TENSOR_CORES
    if ("graph" in who or half) and device.type != "cuda":
        pytest.skip("needs a GPU")
    if half and not backends.backend_for(device).half_pitch(shape.slots, shape.dim):
        pytest.skip("too large for the tensor cores")
    try:
        run, live = runner(shape, who, device)
        outputs = run()
    except torch._dynamo.exc.BackendCompilerFailed as error:
        pytest.skip(f"torch.compile does not run here: {error}")
    for got, wanted in zip(outputs, expected(shape, device), strict=True):
        error = relative_error(got, wanted if got.ndim == wanted.ndim else wanted[live])
        assert error < (HALF_TOLERANCE if half else 1e-3)
    del outputs
    answers = int(live.sum())
    measure(
        str(shape),
        who,
        run,
        answers=answers,
        flops=answers * shape.flops_per_answer(),
        targets=shape.targets(device.type, half),
    )
