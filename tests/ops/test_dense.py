import pytest
import torch

from ktfast.ops import dense
from ktfast.ops.accuracy import relative_error
from ktfast.ops.kernels import backends


@pytest.fixture(autouse=True, params=backends.instruction_sets())
def own_product(request, monkeypatch):
    monkeypatch.setattr(dense, "IS_FASTER", True)
    monkeypatch.setattr(dense, "FEWEST_MULTIPLY_ADDS", 1)
    monkeypatch.setattr(dense, "SHORTEST_SIDE", 1)
    with backends.using(backends.cpu_backend(request.param)):
        yield


@pytest.mark.parametrize(("threads", "biased"), [(1, False), (3, True)])
@pytest.mark.parametrize(("ins", "outs"), [(200, 200), (131, 7), (300, 1), (1, 65)])
def test_linear_matches_float64(ins, outs, threads, biased, set_threads):
    set_threads(threads)
    given = torch.randn(3, 101, ins), torch.randn(ins, outs).T, torch.randn(2 * outs)[1::2]
    seed, results = torch.randn(outs, 101, 3).permute(2, 1, 0), []
    for dtype in torch.float32, torch.float64:
        inputs = [each.to(dtype).requires_grad_() for each in given[: 2 + biased]]
        out = dense.linear(*inputs)
        assert ("_Fused" in out.grad_fn.name()) == (dtype is torch.float32)
        results.append([out, *torch.autograd.grad(out, inputs, seed.to(dtype))])
    assert max(map(relative_error, *results)) < 1e-5


def test_the_thread_count_changes_nothing(set_threads):
    left, right, results = torch.randn(300, 77).T, torch.randn(300, 90), []
    for threads in 1, 4:
        set_threads(threads)
        results.append(dense.product(left, right))
    assert torch.equal(*results) and relative_error(results[0], left @ right) < 1e-5


def test_second_derivatives_are_pytorchs():
    x, weight = (torch.randn(size, 5, requires_grad=True) for size in (9, 4))

    def curvature(linear):
        loss = linear(x, weight).relu_().square().sum()
        slopes = torch.autograd.grad(loss, (x, weight), create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in slopes), (x, weight))

    both = map(curvature, (dense.linear, torch.nn.functional.linear))
    assert max(map(relative_error, *both)) < 1e-5


@pytest.mark.parametrize("weight", [torch.ones(4, 6), torch.ones(4, 5).double()])
def test_a_weight_that_does_not_fit_is_refused(weight):
    with pytest.raises((ValueError, RuntimeError)):
        dense.linear(torch.ones(9, 5), weight)
