"""Dropout, whose random numbers PyTorch draws one at a time on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

from ktfast.ops import derivatives
from ktfast.ops.kernels import backends

FEWEST_DROPPED = 1 << 14  # to repay the fixed cost of a call


def _is_plain(x: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype is torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not derivatives.are_transformed()
    )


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
