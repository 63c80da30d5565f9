"""AKT's monotonic attention: check the arguments once, then run a kernel or the reference."""

import torch
from torch import Tensor

from ktfast.ops import checks, derivatives
from ktfast.ops.kernels import attention, backends, first_use
from ktfast.ops.kernels.attention import NAME
from ktfast.ops.precision import wants_tensor_cores


def monotonic_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    rates: Tensor,
    lengths: Tensor | None = None,
    *,
    strict: bool = False,
    dropout: float = 0.0,
    floor: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """AKT's causal attention, whose scores fade with a distance that depends on the context.

    `reference.monotonic_attention` spells it out. The kernels store nothing of size T x T. On a
    GPU they use tensor cores under autocast, or within `tensor_cores()`.

    Args:
        queries: `[B, T, heads * width]`, or `[L, heads * width]` for windows one after another.
        keys: Of the same shape.
        values: Of the same shape.
        rates: How fast scores fade, from 0 up: `[heads]`, or those for each query, as
            `[B, T, heads]` or `[L, heads]`.
        lengths: `[B]`, each window's count of steps; by default T. For L rows they add up to L.
        strict: Whether a step is hidden from itself. A window's first step then reads zero.
        dropout: The share of the weights to drop, from 0 to under 1.
        floor: The least that fading can multiply a score by. pyKT's is 1e-5.
        seed: An int64 scalar on the inputs' device that decides which weights are dropped. By
            default PyTorch's generator draws one.

    Returns:
        The reads, shaped like the values, and zero past each length.

    Example:
        >>> rows, rates = torch.rand(2, 7, 12), torch.tensor([0.1, 0.5, 2.0])
        >>> ktfast.ops.monotonic_attention(rows, rows, rows, rates, strict=True).shape
        torch.Size([2, 7, 12])
    """
    checks.attention(NAME, queries, keys, values, rates, lengths)
    checks.share(NAME, "dropout", dropout)
    checks.share(NAME, "floor", floor)
    if seed is not None:
        checks.seed(NAME, seed, queries)
    elif dropout:
        seed = torch.randint(1 << 32, (), device=queries.device)
    dtype, rates = values.dtype, rates.expand(*queries.shape[:-1], -1)
    queries, keys, values, rates = [
        each if dtype is torch.float64 else each.float() for each in (queries, keys, values, rates)
    ]
    half = wants_tensor_cores(queries) and not first_use.without_tensor_cores
    settings = bool(strict), float(dropout), float(floor), half
    given = attention.Inputs(queries, keys, values, rates, lengths, seed, *settings)
    if (
        dtype is torch.float64
        or not backends.has_kernels(queries.device)
        or derivatives.are_transformed()
    ):
        if lengths is not None and not torch.compiler.is_compiling():
            checks.length_values(NAME, lengths, queries.shape[:-1])
        return given.reference().to(dtype)
    return attention.op(*given)[0].to(dtype)
