"""An LSTM's recurrence over packed rows, fused on a CPU. csrc/cpu/tasks.h defines each buffer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ktfast.ops import dense, derivatives, reference
from ktfast.ops.kernels import backends
from ktfast.ops.kernels.backends import cpu_kernels
from ktfast.ops.kernels.spans import Spans

_CPU = torch.device("cpu")


def _panel() -> int:
    return cpu_kernels.panel_vectors * backends.backend_for(_CPU).pitch(1)


def _in_panels(matrix: Tensor) -> Tensor:
    spare = -matrix.shape[1] % _panel()
    matrix = pad(matrix, (0, spare)) if spare else matrix
    return matrix.unflatten(1, (-1, _panel())).transpose(0, 1).contiguous()


def arranged(weight: Tensor) -> Tensor:
    """The recurrent matrix `[4 * d, d]` as forward reads it, which a caller may keep."""
    dim, lanes = weight.shape[1], backends.backend_for(_CPU).pitch(1)
    gates = pad(weight.detach().view(4, dim, dim), (0, 0, 0, -dim % _panel()))
    return _in_panels(gates.unflatten(1, (-1, lanes)).transpose(0, 1).flatten(0, 2).T)


def lstm_scan(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, lengths: Tensor, panels: Tensor
) -> tuple[Tensor, ...]:
    """`reference.lstm_scan` in float32 on a CPU, where `panels` is `arranged(weight)`."""
    inputs = gates, weight, hidden, cell
    if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
        return _Fused.apply(*inputs, lengths, panels)
    return _forward(panels, None, gates, hidden, cell, lengths)


def _tape_shape(rows: int, dim: int) -> tuple[int, int]:
    return rows, cpu_kernels.lstm_taped * (dim + -dim % _panel())


def _run(
    backward: bool, panels: Tensor, tape: Tensor | None, lengths: Tensor, *operands: Tensor
) -> tuple[Tensor, Tensor]:
    """`operands` are the gates, the hidden vectors and the given state. Returns the other state."""
    backend, (rows, dim), panel = backends.backend_for(_CPU), operands[1].shape, _panel()
    spans, count = Spans("lstm_scan", backend, (rows,), lengths), -(-dim // panel)
    state = spans.students, dim
    hidden, cell = backend.empty(state), backend.empty(state)
    tensors = panels, tape, *(each.contiguous() for each in operands), hidden, cell
    shapes = (
        (count, 4 * dim, panel) if backward else (4 * count, dim, panel),
        _tape_shape(rows, dim),
        (rows, 4 * dim),
        (rows, dim),
        *[state] * 4,
    )
    addresses = [*map(backend.address, tensors, shapes)]
    backend.run("lstm", backend.launch(), spans.problem(1, dim), backward, addresses)
    return hidden, cell


def _forward(
    panels: Tensor,
    tape: Tensor | None,
    gates: Tensor,
    hidden: Tensor,
    cell: Tensor,
    lengths: Tensor,
) -> tuple[Tensor, ...]:
    before = backends.backend_for(_CPU).empty((len(gates), hidden.shape[1]))
    return before, *_run(False, panels, tape, lengths, gates, before, hidden, cell)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        gates, weight, hidden, cell, lengths, panels = inputs
        tape = backends.backend_for(_CPU).empty(_tape_shape(len(gates), weight.shape[1]))
        outputs = _forward(panels, tape, gates, hidden, cell, lengths)
        ctx.save_for_backward(gates, weight, hidden, cell, lengths, tape, outputs[0])
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, lengths, tape, before = ctx.saved_tensors
        if derivatives.backward_is_differentiated():
            plain = partial(reference.lstm_scan, lengths=lengths)
            return *derivatives.backward_of(plain, inputs, grads), None, None
        gates, weight = inputs[:2]
        grad_gates = backends.backend_for(_CPU).empty(gates.shape)
        grad_state = _run(True, _in_panels(weight), tape, lengths, grad_gates, *grads)
        return grad_gates, dense.product(grad_gates.T, before), *grad_state, None, None
