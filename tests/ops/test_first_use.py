"""The check before a GPU kernel's first use, on a GPU or under the emulator."""

from dataclasses import replace

import pytest
import torch

from ktfast import ops
from ktfast.ops.accuracy import TOLERANCE, relative_error
from ktfast.ops.kernels import backends, first_use
from ktfast.ops.verify import AttentionCase, Case, differentiate, errors

MEMORY, HYPER = Case((3, 1), 4, 6), Case((3, 1), 4, 6, rounds=1, lags=1)
HALF = Case((3, 1), 4, 6, rounds=1, lags=1, half=True)
ATTENTION = AttentionCase((3, 1), 2, 4)


@pytest.fixture(autouse=True)
def backend(device, monkeypatch):
    backend = backends.backend_for(device)
    if backend.is_cpu:
        pytest.skip("the CPU kernels are not checked")
    monkeypatch.setattr(first_use, "_passed", set())
    monkeypatch.setattr(first_use, "without_tensor_cores", False)
    return backend


@pytest.fixture
def launched(backend, monkeypatch):
    """The names of the kernels that ran. Those in `broken` do nothing, or raise what is there."""
    run = backend.run

    class Launched(list):
        def __init__(self):
            self.broken = {}

    def watched(kernel, *arguments):
        names.append(kernel)
        if kernel not in names.broken:
            run(kernel, *arguments)
        elif names.broken[kernel]:
            raise names.broken[kernel]

    names = Launched()
    monkeypatch.setattr(backend, "run", watched)
    return names


def on(device, case):
    return {name: each.to(device) for name, each in case.inputs().items()}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_each_path_is_checked_once_in_any_mode(mode, device, launched):
    random = torch.get_rng_state()
    with mode(), torch.autocast(device.type, torch.float16):
        for case in 2 * [MEMORY, HYPER, HALF, ATTENTION]:
            case.run(on(device, case))
    paths = "memory", "hyper", "half_hyper", "attention"
    checked = [f"{path}_{each}" for path in paths for each in ("forward", "backward", "forward")]
    assert launched == checked + [f"{path}_forward" for path in paths]
    assert torch.equal(torch.get_rng_state(), random)


def test_nothing_is_checked_during_capture(device, backend, launched, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(backend, "is_capturing", lambda: True)
        MEMORY.run(on(device, MEMORY))
    assert launched == ["memory_forward"]
    MEMORY.run(on(device, MEMORY))
    assert "memory_backward" in launched


def test_nothing_is_checked_during_tracing(device, launched):
    class Scan(torch.nn.Module):
        def forward(self, weights, state, erase, add):
            return ops.memory_scan(weights, erase, add, state)

    inputs = tuple(on(device, MEMORY).values())
    program = torch.export.export(Scan(), inputs, strict=False)
    assert not launched
    program.module()(*inputs)
    assert "memory_backward" in launched


@pytest.mark.parametrize("kernel", ["memory_forward", "hyper_backward", "attention_backward"])
@pytest.mark.parametrize("failure", [None, RuntimeError("no kernel image is available")])
def test_a_broken_float32_kernel_is_an_error(kernel, failure, device, launched):
    launched.broken[kernel] = failure
    case = {"memory": MEMORY, "hyper": HYPER, "attention": ATTENTION}[kernel.split("_")[0]]
    with pytest.raises(RuntimeError, match=f"cannot run .*{failure or 'off by'}.*pip install"):
        case.run(on(device, case))


@pytest.mark.parametrize("kernel", ["half_hyper_forward", "half_hyper_backward"])
def test_broken_tensor_cores_give_way_to_float32(kernel, device, launched):
    launched.broken[kernel] = None
    with pytest.warns(RuntimeWarning, match="using float32") as caught:
        found = [errors(HALF, device) for _ in range(2)]
    assert len(caught) == launched.count(kernel) == 1
    assert max(max(each.values()) for each in found) <= TOLERANCE


def test_the_attentions_tensor_cores_give_way_too(device, backend, monkeypatch):
    run = backend.run

    def only_in_float32(kernel, launch, problem, settings, *addresses):
        if not settings[-1]:
            run(kernel, launch, problem, settings, *addresses)

    monkeypatch.setattr(backend, "run", only_in_float32)
    with pytest.warns(RuntimeWarning, match="using float32"):
        assert max(errors(replace(ATTENTION, half=True), device).values()) <= TOLERANCE


def test_they_give_way_in_a_graph_that_was_compiled_for_them(device, launched):
    launched.broken["half_hyper_forward"] = None

    @torch.compile(fullgraph=True, backend="aot_eager")
    def scan(inputs):
        parameters = ops.HyperParameters(*[inputs[name] for name in ops.HyperParameters._fields])
        rows = inputs["weights"], inputs["values"], inputs["state"]
        return ops.hyper_scan(*rows, parameters, 1, HALF.deltas)

    expected = differentiate(
        scan.__wrapped__, {name: each.double() for name, each in HALF.inputs().items()}
    )
    with pytest.warns(RuntimeWarning, match="using float32"), ops.tensor_cores():
        got = differentiate(scan, on(device, HALF))
    assert max(relative_error(got[name], expected[name]) for name in got) <= TOLERANCE
