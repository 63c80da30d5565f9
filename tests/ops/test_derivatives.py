"""Derivatives other than a plain backward pass: each equals the float64 reference's."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional

from ktfast.ops import monotonic_attention
from ktfast.ops.accuracy import relative_error
from ktfast.ops.verify import Case

CASES = {
    "memory": Case((4, 2), 3, 5),
    "memory-packed": Case((3, 0, 2), 3, 5, packed=True, shared=True),
    "hyper": Case((3, 1), 3, 4, rounds=2, shared=True),
    "hyper-packed": Case((2, 0, 3), 3, 4, rounds=1, lags=1, packed=True),
}
WHERE = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def on_one_vector(run, inputs):
    """`run` as a function from a vector to a vector, and the point to try it at."""

    def function(x):
        pieces = x.split([each.numel() for each in inputs.values()])
        named = {
            name: piece.view(inputs[name].shape) for name, piece in zip(inputs, pieces, strict=True)
        }
        return torch.cat([each.flatten() for each in run(named)])

    return function, torch.cat([each.flatten() for each in inputs.values()])


def direction(x):
    return torch.arange(x.numel()).sin().view(x.shape).to(x)


def gradient_penalty(f, x):
    """The loss is linear in the outputs, so that no gradient into the op needs one of its own."""
    x = x.clone().requires_grad_()
    loss = f(x).sum()
    (grad,) = torch.autograd.grad(loss, x, create_graph=True)
    return torch.autograd.grad(loss + grad.square().sum(), x)[0]


def dual_numbers(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, direction(x)))).tangent


def vmap_then_backward(f, x):
    batch = torch.stack([x, x / 2]).requires_grad_()
    func.vmap(f)(batch).square().sum().backward()
    return batch.grad


def vmap_over_backward(f, x):
    x = x.clone().requires_grad_()
    y = f(x)
    seeds = torch.stack([direction(y), torch.ones_like(y)])
    return func.vmap(lambda seed: torch.autograd.grad(y, x, seed, retain_graph=True)[0])(seeds)


def loss_of(f):
    return lambda x: f(x).square().sum()


DERIVATIVES = {
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (direction(x),))[1],
    "hessian": lambda f, x: func.hessian(loss_of(f))(x),
    "per-sample": lambda f, x: func.vmap(func.grad(loss_of(f)))(torch.stack([x, x / 2])),
    "vmap-then-backward": vmap_then_backward,
    "vmap-over-backward": vmap_over_backward,
    "dual-numbers": dual_numbers,
    "gradient-penalty": gradient_penalty,
    "jvp-by-double-backward": lambda f, x: functional.jvp(f, x, direction(x))[1],
    "hvp": lambda f, x: functional.hvp(loss_of(f), x, direction(x))[1],
    "vectorized-jacobian": lambda f, x: functional.jacobian(f, x, vectorize=True),
}


def assert_agrees(derivative, f, x, where):
    expected = DERIVATIVES[derivative](f, x.double())
    assert expected.norm() > 0.1
    assert relative_error(DERIVATIVES[derivative](f, x.to(where)), expected) < 1e-4


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_scans(case, derivative, where):
    assert_agrees(derivative, *on_one_vector(case.run, case.inputs()), where)


def test_inputs_that_depend_on_each_other():
    case = CASES["memory"]
    inputs = case.inputs()

    def run(named):
        erase = named["erase"]
        return case.run(named | {"erase": erase, "add": erase, "weights": erase[..., :3] / 3})

    assert_agrees("gradient-penalty", *on_one_vector(run, inputs), "cpu")


@pytest.mark.parametrize("derivative", ["jvp", "gradient-penalty", "hvp", "vmap-then-backward"])
def test_attention(derivative):
    generator = torch.Generator().manual_seed(0)
    inputs = {name: torch.randn(5, 4, generator=generator) for name in "abc"}

    def run(named):
        rates = torch.tensor([0.5, 1.0]).to(named["a"])
        return [monotonic_attention(*named.values(), rates, torch.tensor([3, 2]))]

    assert_agrees(derivative, *on_one_vector(run, inputs), "cpu")
