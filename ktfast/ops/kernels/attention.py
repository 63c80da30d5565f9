"""Calls the compiled attention, and registers it with `torch.library`.

`ktfast::monotonic_attention` is differentiable and also returns each query's normalisers, and
`ktfast::monotonic_attention_backward` is its derivative. csrc/kernels.h defines each buffer.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ktfast.ops import derivatives, reference
from ktfast.ops.accuracy import relative_error
from ktfast.ops.kernels import backends, first_use, library
from ktfast.ops.kernels.library import Tensors
from ktfast.ops.kernels.spans import Spans

NAME = "monotonic_attention"
NORMALISERS = 4


class Inputs(NamedTuple):
    """The op's arguments. There is a rate for each row and head."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    rates: Tensor
    lengths: Tensor | None
    seed: Tensor | None
    strict: bool
    dropout: float
    floor: float
    half: bool  # on tensor cores, where there are any

    def reference(self, *differentiable: Tensor) -> Tensor:
        """With other queries, keys, values and rates, if they are given."""
        arguments: list[Any] = [*differentiable, *self[len(differentiable) : -1]]
        return reference.monotonic_attention(**dict(zip(self._fields[:-1], arguments, strict=True)))

    def output_shapes(self) -> list[tuple[int, ...]]:
        return [self.keys.shape, (*self.rates.shape, NORMALISERS)]

    def gradient_shapes(self) -> list[tuple[int, ...]]:
        return [self.keys.shape, self.keys.shape, self.keys.shape, self.rates.shape]


def _launch(kernel: str, given: Inputs, outputs: Sequence[Tensor], *gradients: list[int]) -> None:
    backend, heads = backends.backend_for(given.keys.device), given.rates.shape[-1]
    spans = Spans(NAME, backend, given.rates.shape[:-1], given.lengths)
    rows = [each.contiguous() for each in given[:4]]
    addresses = (
        *map(backend.address, rows, given.gradient_shapes()),
        backend.address(given.seed, (), torch.int64),
        *map(backend.address, outputs, given.output_shapes()),
    )
    problem = spans.problem(heads, given.keys.shape[-1] // heads)
    settings = given.strict, given.dropout, given.floor, given.half
    backend.run(kernel, backend.launch(), problem, settings, addresses, *gradients)


def _run_forward(given: Inputs) -> Tensors:
    outputs = tuple(map(backends.backend_for(given.keys.device).empty, given.output_shapes()))
    _launch("attention_forward", given, outputs)
    return outputs


def _run_backward(grad: Tensor, outputs: Sequence[Tensor], given: Inputs) -> Tensors:
    backend, shapes = backends.backend_for(grad.device), given.gradient_shapes()
    grad, grads = grad.contiguous(), tuple(map(backend.empty, shapes))
    addresses = [backend.address(grad, given.keys.shape), *map(backend.address, grads, shapes)]
    _launch("attention_backward", given, outputs, addresses)
    return grads


def _largest_error(device: torch.device, width: int, half: bool) -> float:
    normal, on_device = first_use.normals(), partial(first_use.on_device, device)
    lengths = torch.tensor([35, 0, 2], device="cpu")  # the first passes a tile
    queries, keys, values, grad = normal(4, 37, 2 * width)
    seed = torch.tensor(1, device="cpu")
    rates = normal(37, 2).abs()
    given = Inputs(queries, keys, values, rates, lengths, seed, True, 0.25, 0.01, half)
    expected = given.reference(), *derivatives.backward_of(given.reference, given[:4], grad)
    small = Inputs._make(map(on_device, given))
    outputs = _run_forward(small)
    got = outputs[0], *_run_backward(on_device(grad), outputs, small)
    return max(map(relative_error, got, expected))


def _checked(given: Inputs) -> Inputs:
    """The same, but in float32 if the tensor cores fail their first use."""
    backend = backends.backend_for(given.keys.device)
    if backend.is_cpu:
        return given
    width = given.keys.shape[-1] // given.rates.shape[-1]
    largest_error = partial(_largest_error, backend.device, width, given.half)
    if first_use.passes(backend, NAME, (width,), largest_error, given.half):
        return given
    return _checked(given._replace(half=False))


def _forward(*arguments: Any) -> Tensors:
    return _run_forward(_checked(Inputs(*arguments)))


def _backward(grad: Tensor, reads: Tensor, normalisers: Tensor, *arguments: Any) -> Tensors:
    outputs = reads.contiguous(), normalisers.contiguous()
    return _run_backward(grad, outputs, _checked(Inputs(*arguments)))


def _fake_forward(*arguments: Any) -> Tensors:
    given = Inputs(*arguments)
    return tuple(map(given.keys.new_empty, given.output_shapes()))


def _fake_backward(grad: Tensor, reads: Tensor, normalisers: Tensor, *arguments: Any) -> Tensors:
    return tuple(map(grad.new_empty, Inputs(*arguments).gradient_shapes()))


def _save(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
    ctx.save_for_backward(*output, *inputs[:6])
    ctx.settings = inputs[6:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    reads, normalisers, *tensors = ctx.saved_tensors
    given = Inputs(*tensors, *ctx.settings)
    if grad is None:
        return (None,) * len(given)
    if derivatives.backward_is_differentiated():
        grads = derivatives.backward_of(given.reference, given[:4], grad)
    else:
        grads = _backward_op(grad, reads, normalisers, *given)
    return *grads, *[None] * (len(given) - len(grads))


_ARGUMENTS = [
    *(f"Tensor {name}" for name in Inputs._fields[:4]),
    *(
        "Tensor? lengths",
        "Tensor? seed",
        "bool strict",
        "float dropout",
        "float floor",
        "bool half",
    ),
]
_INCOMING = ["Tensor grad", "Tensor reads", "Tensor normalisers"]
op = library.define(NAME, _ARGUMENTS, 2, _forward, _fake_forward)
_backward_op = library.define(
    f"{NAME}_backward", [*_INCOMING, *_ARGUMENTS], 4, _backward, _fake_backward
)
torch.library.register_autograd(op, _differentiate, setup_context=_save, lib=library.LIBRARY)
