"""`ops.monotonic_attention` with pyKT's parameters, and behind the signatures of its functions."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import softplus

from ktfast import ops

FLOOR = 1e-5


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    gammas: Tensor,
    difficulty: Tensor | None,
    dropout: nn.Dropout,
    strict: bool,
) -> Tensor:
    """On `[B, T, heads * width]`. A `difficulty [B, T, 1]` makes a query's scores fade faster."""
    rates = softplus(gammas).flatten()
    if difficulty is not None:
        rates = rates * difficulty.sigmoid().exp()
    share = dropout.p if dropout.training else 0.0
    return ops.monotonic_attention(
        queries, keys, values, rates, strict=strict, dropout=share, floor=FLOOR
    )


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    d_k: int,
    mask: Tensor,
    dropout: nn.Dropout,
    zero_pad: bool,
    gamma: Tensor,
    pdiff: Tensor | None = None,
) -> Tensor:
    """On `[B, heads, T, d_k]`. pyKT's masks are causal, and hide the diagonal with `zero_pad`."""
    queries, keys, values = (each.transpose(1, 2).flatten(2) for each in (q, k, v))
    reads = attend(queries, keys, values, gamma, pdiff, dropout, zero_pad)
    return reads.unflatten(2, (-1, d_k)).transpose(1, 2)


def paired_attention(*arguments: Any) -> tuple[Tensor, Tensor]:
    """UKT's: `attention` for the means and for the covariances, whose q, k and v alternate."""
    means, covariances, shared = arguments[0:6:2], arguments[1:6:2], arguments[6:]
    return attention(*means, *shared), attention(*covariances, *shared)
