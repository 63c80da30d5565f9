"""The fastest ways we know to run the ops without ktfast's kernels.

The recurrences do no masking and keep no state at each length, and the hypernetwork borrows the
kernels' trick of pooling once for all rounds.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, linear, pad

from ktfast.ops import HyperParameters

Step = Callable[..., tuple[Tensor, Any]]


def _read(weight: Tensor, memory: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # this form fuses with the write
        return (weight[:, :, None] * memory).sum(1)
    return torch.bmm(weight[:, None], memory)[:, 0]


def _write(memory: Tensor, weight: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    return torch.addcmul(memory, weight[:, :, None], torch.addcmul(add, erase, memory, value=-1))


def memory_step(
    memory: Tensor, weight: Tensor, erase: Tensor, add: Tensor
) -> tuple[Tensor, Tensor]:
    return _read(weight, memory), _write(memory, weight, erase[:, None], add[:, None])


def hyper_step(
    memories: list[Tensor],
    weight: Tensor,
    value: Tensor,
    p: HyperParameters,
    deltas: Sequence[float],
) -> tuple[Tensor, list[Tensor]]:
    hidden = memories[0]
    if p.history_weight is not None:
        hidden = linear(torch.cat(memories, -1), p.history_weight, p.history_bias).sigmoid()
    pooled, scale = _read(p.pool_weight.expand(len(hidden), -1), hidden), 1.0
    for _ in range(2):
        value = value * deltas[0] * (pooled * scale + p.pool_bias).sigmoid()
        scale = (
            scale * deltas[1] * linear(value, p.memory_gate_weight, p.memory_gate_bias).sigmoid()
        )
    hidden, value = (hidden * scale[:, None]).clamp(-1e4, 1e4), value[:, None]
    erase = linear(hidden, p.erase_memory_weight) + linear(
        value, p.erase_value_weight, p.erase_value_bias
    )
    mix = linear(hidden, p.mix_memory_weight) + linear(value, p.mix_value_weight, p.mix_value_bias)
    add = linear(hidden, p.add_memory_weight) + linear(
        mix.sigmoid(), p.add_mix_weight, p.add_mix_bias
    )
    return _read(weight, memories[0]), [
        _write(hidden, weight, erase.sigmoid(), add.tanh()),
        *memories[:-1],
    ]


def compiled(step: Step) -> Step:
    torch.compiler.reset()
    return torch.compile(step, fullgraph=True, dynamic=False)


def loop(step: Step, state: Any, rows: Sequence[Tensor], *constants: Any) -> Tensor:
    reads = []
    for inputs in zip(*(each.unbind(1) for each in rows), strict=True):
        read, state = step(state, *inputs, *constants)
        reads.append(read)
    return torch.stack(reads, 1)


def first_memories(initial: Tensor, students: int, lags: int) -> list[Tensor]:
    memory = initial.expand(students, -1, -1).contiguous()
    return [memory, *(torch.zeros_like(memory) for _ in range(lags))]


def replayed(run: Callable[[], Any]) -> Callable[[], Any]:
    """`run` as a CUDA graph."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = run()

    def replay() -> Any:
        graph.replay()
        return outputs

    return replay


BLOCK = 25  # queries at a time; blocks skip the future and the windows that ended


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


def blockwise_attention(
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
