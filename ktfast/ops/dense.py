"""Matrix products for AMD processors with AVX-512, where PyTorch's use only half of each vector.

Everywhere else these are PyTorch's own.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ktfast.ops import derivatives
from ktfast.ops.kernels import backends

IS_FASTER = backends.cpu_kernels.is_amd_with_avx512()
FEWEST_MULTIPLY_ADDS, SHORTEST_SIDE = 1 << 22, 32  # to repay the fixed cost of a call


def _pays(left: Tensor, width: int) -> bool:
    return (
        IS_FASTER
        and backends.is_plain_cpu(left)
        and left.numel() * width >= FEWEST_MULTIPLY_ADDS
        and min(left.shape[-1], width) >= SHORTEST_SIDE
    )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left [..., depth] @ right [depth, width] + bias`."""
    backend, (depth, width) = backends.backend_for(left.device), right.shape
    out = backend.empty((*left.shape[:-1], width))
    left = left.reshape(-1, left.shape[-1])
    rows, transposed = len(left), left.T.is_contiguous()
    operands = left.T if transposed else left.contiguous(), right.contiguous(), bias, out
    shapes = (depth, rows) if transposed else (rows, depth), (depth, width), (width,), out.shape
    addresses = [*map(backend.address, operands, shapes)]
    backend.run("dense_product", backend.launch(), transposed, rows, depth, width, addresses)
    return out


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, for matrices whose product needs no gradient."""
    return _product(left, right) if _pays(left, right.shape[1]) else left @ right


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.T, None if bias is None else bias.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        multiply = torch.matmul if derivatives.backward_is_differentiated() else _product
        of_x, of_weight, of_bias = ctx.needs_input_grad
        rows = grad.reshape(-1, len(weight))
        return (
            multiply(grad, weight) if of_x else None,
            multiply(rows.T, x.reshape(len(rows), -1)) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _pays(x, len(weight)) and backends.is_plain_cpu(weight.data):
        return _Fused.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
