"""Dropout, whose random numbers PyTorch draws one at a time on a CPU, and whose mask it stores."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ktfast.ops.kernels import backends, library

FEWEST_DROPPED = 1 << 13  # to repay the fixed cost of a call


def _drop(x: Tensor, rate: float, seed: int) -> Tensor:
    backend, x = backends.backend_for(x.device), x.contiguous()
    dropped = backend.empty(x.shape)
    addresses = backend.address(x, x.shape), backend.address(dropped, x.shape)
    backend.run("dropout", backend.launch(), rate, seed, x.numel(), addresses)
    return dropped


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.settings = inputs[1:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return _op(grad, *ctx.settings), None, None


_op = library.define(
    "dropout", ["Tensor x", "float rate", "int seed"], 1, _drop, lambda x, *_: x.new_empty(x.shape)
)
torch.library.register_autograd(_op, _differentiate, setup_context=_save, lib=library.LIBRARY)


class Dropout(nn.Dropout):
    """Follows PyTorch's seed. On a CPU, backward draws the mask again."""

    def forward(self, input: Tensor) -> Tensor:
        if not (
            self.training
            and 0 < self.p < 0.99
            and backends.is_plain_cpu(input)
            and input.numel() >= FEWEST_DROPPED
        ):
            return super().forward(input)
        return _op(input, self.p, int(torch.randint(1 << 32, (), device="cpu")))
