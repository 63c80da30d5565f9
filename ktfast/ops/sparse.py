"""A linear layer for one-hot features, which on a CPU skips their zeros."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from ktfast.ops import checks, derivatives
from ktfast.ops.kernels import backends

FEWEST_ROWS = 128  # to repay the fixed cost of a call


def sparse_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear`, for `inputs [L, D]` that are mostly zero."""
    if (
        len(inputs) < FEWEST_ROWS
        or inputs.shape[1] > checks.MAX_SIZE
        or inputs.requires_grad
        or not backends.is_plain_cpu(inputs)
    ):
        return linear(inputs, weight, bias)
    return _Fused.apply(inputs.contiguous(), torch.cat([weight.T, bias[None]]))


def _run(backward: bool, inputs: Tensor, table: Tensor, outputs: Tensor) -> None:
    backend, (rows, depth), width = (
        backends.backend_for(inputs.device),
        inputs.shape,
        table.shape[1],
    )
    shapes = (rows, depth), (depth + 1, width), (rows, width)
    addresses = [*map(backend.address, (inputs, table, outputs), shapes)]
    backend.run("sparse_linear", backend.launch(), backward, rows, depth, width, addresses)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        outputs = backends.backend_for(inputs.device).empty((len(inputs), table.shape[1]))
        _run(False, inputs, table, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (inputs,) = ctx.saved_tensors
        if derivatives.backward_is_differentiated():
            return None, pad(inputs, (0, 1), value=1).T @ grad
        grad_table = grad.new_zeros(inputs.shape[1] + 1, grad.shape[1])
        _run(True, inputs, grad_table, grad.contiguous())
        return None, grad_table
