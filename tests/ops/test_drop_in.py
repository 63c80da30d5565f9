"""The ops and layers inside the rest of PyTorch."""

import copy
import pickle

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from ktfast import nn, ops
from ktfast.ops.accuracy import relative_error
from ktfast.ops.kernels import hyper
from ktfast.ops.verify import Case, errors

WHERE = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(params=WHERE)
def where(request):
    return request.param


@pytest.fixture(params=["key-value", "hyper"])
def layer(request, where):
    torch.manual_seed(0)
    return (
        nn.KeyValueMemory(6, 10) if request.param == "key-value" else nn.HyperMemory(6, 10, lags=1)
    ).to(where)


def step(run, layer, steps=7):
    """The reads and every parameter's gradient, as one vector."""
    generator = torch.Generator().manual_seed(0)
    weights, values = (
        torch.randn(3, steps, size, generator=generator).to(layer.initial) for size in (6, 10)
    )
    reads, state = run(weights.softmax(-1), values, None, torch.tensor([steps, 0, 4]))
    grads = torch.autograd.grad(
        reads.float().square().sum() + state.sum(), list(layer.parameters())
    )
    return torch.cat([each.flatten().float() for each in (reads, *grads)])


@pytest.mark.parametrize("budget", [0, 1 << 30])
@pytest.mark.parametrize("rounds", [None, 2])
@pytest.mark.parametrize("packed", [False, True])
def test_opcheck(rounds, packed, budget, where):
    case = Case((5, 0, 3) if packed else (4, 4), 3, 5, rounds, lags=1, packed=packed)
    inputs = {name: each.to(where) for name, each in case.inputs().items()}
    if rounds is None:
        name, tensors, settings = (
            "memory_scan",
            [inputs[each] for each in ("state", "weights", "erase", "add")],
            (),
        )
    else:
        stacked = hyper.stack(
            ops.HyperParameters(*(inputs[each] for each in ops.HyperParameters._fields))
        )
        name, tensors, settings = (
            "hyper_scan",
            [inputs["state"], inputs["weights"], inputs["values"], *stacked],
            (rounds, 1.5, 1.5, False),
        )
    arguments = (
        tensors[0],
        torch.tensor(case.lengths) if packed else None,
        *tensors[1:],
        *settings,
    )
    forward, inference, backward = (
        getattr(torch.ops.ktfast, name + kind).default for kind in ("", "_inference", "_backward")
    )
    reports = [
        torch.library.opcheck(inference, arguments),
        torch.library.opcheck(backward, (*forward(budget, *arguments), budget, *arguments)),
    ]
    for each in tensors:
        each.requires_grad_()
    reports.append(torch.library.opcheck(forward, (budget, *arguments)))
    assert {result for report in reports for result in report.values()} == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiles_as_one_graph(layer, backend):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for steps in (
        (7, 40, 75) if backend == "aot_eager" else (7,)
    ):  # the later ones compile with symbolic sizes
        assert relative_error(step(compiled, layer, steps), step(layer, layer, steps)) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_keeps_a_float32_state(layer, dtype, where):
    if where == "cuda" and dtype is torch.bfloat16 and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bfloat16")
    with torch.autocast(where, dtype):
        got = step(layer, layer)
        state = layer(
            torch.ones(1, 2, 6, device=where, dtype=dtype),
            torch.ones(1, 2, 10, device=where, dtype=dtype),
        )[1]
    assert state.dtype is torch.float32 and relative_error(got, step(layer, layer)) < 0.03


def test_a_half_precision_layer(layer):
    half = copy.deepcopy(layer).half()
    assert relative_error(step(half, half), step(layer, layer)) < 0.01


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_saves_nothing(layer, mode, where):
    with torch.profiler.profile() as profile, mode():
        reads, _ = layer(torch.ones(2, 3, 6, device=where), torch.ones(2, 3, 10, device=where))
    called = {event.name for event in profile.events() if event.name.startswith("ktfast::")}
    assert not reads.requires_grad and len(called) == 1 and called.pop().endswith("_inference")


def test_checkpointing_copying_and_pickling(layer):
    expected = step(layer, layer)
    assert torch.equal(
        step(lambda *inputs: checkpoint(layer, *inputs, use_reentrant=False), layer), expected
    )
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(step(twin, twin), expected)


@pytest.mark.parametrize(
    "case", [Case((3, 0, 2), 2, 3, packed=True), Case((3, 1), 2, 2, rounds=1, lags=1)]
)
def test_gradcheck_in_float64(case):
    inputs = {name: each.double().requires_grad_() for name, each in case.inputs().items()}
    assert torch.autograd.gradcheck(
        lambda *values: case.run(dict(zip(inputs, values, strict=True))), [*inputs.values()]
    )


def test_a_device_without_kernels_runs_the_reference():
    with torch.device("meta"):
        reads, state = nn.HyperMemory(6, 10, lags=1)(torch.ones(2, 3, 6), torch.ones(2, 3, 10))
    assert (
        reads.shape == (2, 3, 10)
        and state.shape == (2, 2, 6, 10)
        and "ktfast" not in reads.grad_fn.name()
    )


def test_nan_in_padded_values_reaches_no_gradient(layer, where):
    def with_nan(weights, values, state, lengths):
        values = values.clone()
        values[1], values[2, 4:] = torch.nan, torch.nan
        return layer(weights, values, state, lengths)

    assert torch.equal(step(with_nan, layer), step(layer, layer))


@pytest.mark.parametrize("setting", ["high", "medium"])
def test_gradients_ignore_the_precision_of_pytorchs_products(setting, where):
    torch.set_float32_matmul_precision(setting)
    try:
        found = errors(Case((40, 30), 20, 50, rounds=2, lags=1), torch.device(where))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert max(found.values()) <= 1e-5


def test_choosing_tensor_cores_compiles(where):
    torch.compiler.reset()
    layer = nn.HyperMemory(6, 10).to(where)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for enabled in True, False:
        with ops.tensor_cores(enabled):
            assert relative_error(step(compiled, layer), step(layer, layer)) < 1e-5


def test_the_reference_by_hand():
    one = torch.ones(1, 2, 1)
    reads, memory = ops.reference.memory_scan(one / 2, one / 2, one, torch.tensor([[4.0]]))
    assert reads.flatten().tolist() == [2, 1.75] and memory.item() == 3.125
    # With zero parameters every sigmoid is 1/2 and the add gate is 0.
    zeros = ops.HyperParameters(
        *(torch.zeros(1 if "bias" in name else (1, 1)) for name in ops.HyperParameters._fields[:-2])
    )
    reads, state = ops.reference.hyper_scan(
        one, one, torch.tensor([[4.0]]), zeros, rounds=2, deltas=(1, 3)
    )
    assert reads.flatten().tolist() == [4, 4 * 1.5**2 / 2] and state.item() == 4 * (1.5**2 / 2) ** 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("rounds", [None, 2])
def test_a_cuda_graph_replays_both_passes(rounds):
    case = Case((20, 3), 20, 50, rounds)
    inputs = {name: each.cuda().requires_grad_() for name, each in case.inputs().items()}
    lengths = torch.tensor(case.lengths, device="cuda")

    def gradients():
        return torch.autograd.grad(case.run(inputs, lengths)[0].square().sum(), [*inputs.values()])

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = gradients()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = gradients()
    graph.replay()
    assert all(relative_error(*pair) < 1e-6 for pair in zip(got, expected, strict=True))
