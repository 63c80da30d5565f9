"""Faster CPU forms of the two steps that cost most around the memory: a linear layer and dropout.

On AMD processors PyTorch's matrix product runs at under half the rate of the kernels' own; on
Intel's it is as fast. Its dropout draws random numbers one at a time. In every other situation
these are PyTorch's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktfast.ops import checks, derivatives
from ktfast.ops.kernels import backends

OWN_PRODUCT = backends.cpu_kernels.is_amd()
FEWEST_MULTIPLY_ADDS, FEWEST_DROPPED = 1 << 23, 1 << 14  # to repay the fixed cost of a call


def _is_plain(x: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype is torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not derivatives.are_transformed()
    )


def _product(left: Tensor, right: Tensor, over_rows: bool, bias: Tensor | None = None) -> Tensor:
    """`left [..., ins] @ right [ins, outs] + bias`, or `left.T @ right [..., outs]` over rows."""
    backend = backends.backend_for(left.device)
    launch, (*rows, ins), outs = backend.launch(), left.shape, right.shape[-1]
    pitch, left = backend.pitch(outs), left.contiguous()
    if over_rows:
        right, right_shape = right.contiguous(), (*rows, outs)
        out = left.new_zeros(launch[0], ins, pitch)
    else:  # padding copies, which also gives the alignment that the kernel needs
        right, right_shape = nn.functional.pad(right, (0, pitch - outs)).contiguous(), (ins, pitch)
        bias = None if bias is None else nn.functional.pad(bias, (0, pitch - outs))
        out = backend.empty((*rows, outs))
    shapes = left.shape, right_shape, (pitch,), out.shape
    addresses = [*map(backend.address, (left, right, bias, out), shapes)]
    backend.kernels.tall_product(launch, left.numel() // ins, ins, outs, addresses, over_rows)
    return out.sum(0)[:, :outs] if over_rows else out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.T, over_rows=False, bias=bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = inputs = ctx.saved_tensors
        if derivatives.backward_is_differentiated():
            grads = derivatives.backward_of(nn.functional.linear, inputs, grad)
        else:
            grads = _product(grad, weight, over_rows=False), _product(grad, x, over_rows=True)
        return *grads, grad.reshape(-1, len(weight)).sum(0) if ctx.needs_input_grad[2] else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        OWN_PRODUCT
        and not torch.compiler.is_compiling()  # or the next line would split its graphs by size
        and x.numel() * weight.shape[0] >= FEWEST_MULTIPLY_ADDS
        and _is_plain(x)
        and max(weight.shape) <= checks.MAX_SIZE
    ):
        return _Linear.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Dropout(nn.Dropout):
    """Follows PyTorch's seed. The rate is rounded to a multiple of 2 ** -16."""

    def forward(self, input: Tensor) -> Tensor:
        if not (
            self.training
            and 0 < self.p < 0.99
            and _is_plain(input)
            and input.numel() >= FEWEST_DROPPED
        ):
            return super().forward(input)
        words = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(input.numel() // 4 + 1)
        kept = words.view(np.uint16)[: input.numel()].reshape(input.shape) >= round(self.p * 2**16)
        scales = backends.backend_for(input.device).empty(input.shape)
        return input * scales.copy_(torch.from_numpy(kept.view(np.uint8))).div_(1 - self.p)
