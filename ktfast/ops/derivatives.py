"""The kernels know first derivatives in reverse mode. For all others, a reference takes over."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def are_transformed() -> bool:
    """Whether this call is inside a `torch.func` transform, or forward mode."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def backward_is_differentiated() -> bool:
    """Within a backward function: whether its result needs derivatives of its own."""
    return torch.is_grad_enabled() or are_transformed()


def backward_of(
    reference: Callable[..., Any], inputs: Sequence[Tensor], grad_outputs: Any
) -> tuple[Tensor, ...]:
    """The inputs' gradients, as differentiable functions of them and of `grad_outputs`."""
    return torch.func.vjp(reference, *inputs)[1](grad_outputs)
