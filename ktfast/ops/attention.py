"""AKT's monotonic attention over packed windows: fused on a CPU, and in PyTorch elsewhere."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, pad

from ktfast.ops import derivatives
from ktfast.ops.kernels import backends

BLOCK = 25  # the reference's queries at a time; blocks skip the future and the windows that ended


def monotonic_attention(
    keys: Tensor, values: Tensor, rates: Tensor, lengths: NDArray, strict: bool
) -> Tensor:
    """Reads `[L, heads * width]`, for keys and values of that shape in windows of `lengths`.

    The keys are the queries too, and `rates [heads]` say how fast scores fade with distance. When
    `strict`, a step does not attend to itself, so a window's first step reads zero.
    """
    is_fused = keys.is_cpu and keys.dtype is torch.float32 and not derivatives.are_transformed()
    run = _Fused.apply if is_fused else reference
    return run(keys, values, rates, lengths, strict)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, rates: Tensor, strict: bool) -> Tensor:
    """On `[windows, heads, steps, width]`; the queries are those of the last steps.

    Equations as in Tsutsumi et al."""
    steps = torch.arange(keys.shape[2], device=keys.device)
    behind = steps[-queries.shape[2] :, None] - steps
    mask = torch.where(behind >= int(strict), 0.0, -1e30).to(keys.dtype)
    scores = (queries * keys.shape[3] ** -0.5) @ keys.mT
    # (13), summed from the end so that small shares stay accurate
    later = (scores.detach() + mask).softmax(-1).flip(-1).cumsum(-1).flip(-1)[..., 1:]
    distance = pad(later, (0, 1)).mul_(behind.clamp(min=0)).sqrt_()
    fading = (distance * -rates[:, None, None]).exp()
    read = torch.addcmul(mask, scores, fading).softmax(-1) @ values  # (11, 12)
    return read * (behind[:, :1] > 0) if strict else read


def reference(
    keys: Tensor, values: Tensor, rates: Tensor, lengths: NDArray, strict: bool
) -> Tensor:
    """Deals the rows into blocks `[windows still going, BLOCK steps]`, and packs them again."""
    order, steps = np.argsort(-lengths, kind="stable"), np.arange(lengths.max())
    grid, real = (np.cumsum(lengths) - lengths)[order, None] + steps, steps < lengths[order, None]
    rows = torch.from_numpy(grid * real).to(keys.device, non_blocking=True)
    reads, places = [], []
    for first in steps[::BLOCK]:
        going, block = real[:, first].sum(), np.s_[first : first + BLOCK]
        seen_keys, seen_values = (
            embedding(rows[:going, : block.stop], each)
            .unflatten(2, (len(rates), -1))
            .transpose(1, 2)
            for each in (keys, values)
        )
        read = _attend(seen_keys[:, :, block], seen_keys, seen_values, rates, strict)
        reads.append(read.transpose(1, 2).reshape(-1, keys.shape[1]))
        places.append(np.where(real, grid, len(keys))[:going, block].ravel())
    packed = torch.from_numpy(np.argsort(np.concatenate(places))[: len(keys)])
    return embedding(packed.to(keys.device, non_blocking=True), torch.cat(reads))


def _launch(
    inputs: list[Tensor], reads: Tensor, grads: list[Any], lengths: NDArray, strict: bool
) -> None:
    backend, (rows, dim), heads = backends.backend_for(reads.device), reads.shape, len(inputs[2])
    spans = torch.from_numpy(np.stack([np.cumsum(lengths) - lengths, lengths]))
    starts, counts = (backend.address(each, lengths.shape, torch.int64) for each in spans)
    inputs = [each.contiguous() for each in inputs]
    wide = rows, dim // heads * heads
    shapes = wide, wide, (heads,), wide, wide, wide, (len(lengths), heads)
    backend.kernels.attention(
        backend.launch(),
        (len(lengths), rows, heads, dim // heads, starts, counts, 0),
        strict,
        [*map(backend.address, (*inputs, reads, *grads), shapes)],
    )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, keys: Tensor, values: Tensor, rates: Tensor, lengths: NDArray, strict: bool
    ) -> Tensor:
        ctx.save_for_backward(keys, values, rates)
        ctx.lengths, ctx.strict = lengths, strict
        reads = backends.backend_for(keys.device).empty(values.shape)
        _launch([keys, values, rates], reads, [None] * 3, lengths, strict)
        return reads

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        keys, values, rates = inputs = ctx.saved_tensors
        if derivatives.backward_is_differentiated():
            plain = partial(reference, lengths=ctx.lengths, strict=ctx.strict)
            return *derivatives.backward_of(plain, inputs, grad), None, None
        shapes = keys.shape, values.shape, (len(ctx.lengths), len(rates))
        grads = [*map(backends.backend_for(grad.device).empty, shapes)]
        _launch([keys, values, rates], grad.contiguous(), grads, ctx.lengths, ctx.strict)
        return grads[0], grads[1], grads[2].sum(0), None, None
