"""The ops in plain PyTorch: the definition that the kernels are tested against.

Equation numbers are those of Tsutsumi, Guo, Kinoshita and Ueno (IEEE TLT, 2024).
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

MEMORY_LIMIT = 1e4


class HyperParameters(NamedTuple):
    """The hypernetwork's linear layers, in `torch.nn.Linear`'s layout `[out, in]`."""

    pool_weight: Tensor  # [1, N]
    pool_bias: Tensor  # [1]
    memory_gate_weight: Tensor  # [d, d], as are the other weights
    memory_gate_bias: Tensor  # [d], as are the other biases
    erase_value_weight: Tensor
    erase_value_bias: Tensor
    erase_memory_weight: Tensor
    mix_value_weight: Tensor
    mix_value_bias: Tensor
    mix_memory_weight: Tensor
    add_mix_weight: Tensor
    add_mix_bias: Tensor
    add_memory_weight: Tensor
    history_weight: Tensor | None = None  # [d, (lags + 1) * d]; None means no lags
    history_bias: Tensor | None = None


def lags_of(parameters: HyperParameters) -> int:
    history = parameters.history_weight
    return 0 if history is None else history.shape[1] // history.shape[0] - 1


def memory_step(
    memory: Tensor, weight: Tensor, erase: Tensor, add: Tensor
) -> tuple[Tensor, Tensor]:
    read = (weight[:, None] @ memory)[:, 0]  # (5)
    return read, memory + weight[..., None] * (add[:, None] - erase[:, None] * memory)  # (26, 27)


def hyper_gates(
    state: Tensor, value: Tensor, p: HyperParameters, rounds: int, deltas: Sequence[float]
) -> tuple[Tensor, Tensor, Tensor]:
    """The rescaled memory H, and the erase and add gates, each `[B, N, d]`."""
    hidden = state[:, 0]
    if p.history_weight is not None:  # (29)
        hidden = linear(torch.cat(state.unbind(1), -1), p.history_weight, p.history_bias).sigmoid()
    for _ in range(rounds):  # (30, 31)
        value = value * deltas[0] * linear(hidden.mT, p.pool_weight, p.pool_bias)[..., 0].sigmoid()
        gate = linear(value, p.memory_gate_weight, p.memory_gate_bias).sigmoid()
        hidden = hidden * deltas[1] * gate[:, None]
    hidden = hidden.clamp(-MEMORY_LIMIT, MEMORY_LIMIT)
    value = value[:, None]
    erase = linear(value, p.erase_value_weight, p.erase_value_bias)
    erase = (erase + linear(hidden, p.erase_memory_weight)).sigmoid()  # (32)
    mix = linear(value, p.mix_value_weight, p.mix_value_bias)
    mix = (mix + linear(hidden, p.mix_memory_weight)).sigmoid()  # (33)
    add = linear(mix, p.add_mix_weight, p.add_mix_bias)
    return hidden, erase, (add + linear(hidden, p.add_memory_weight)).tanh()  # (34)


def hyper_step(
    state: Tensor,
    weight: Tensor,
    value: Tensor,
    p: HyperParameters,
    rounds: int,
    deltas: Sequence[float],
) -> tuple[Tensor, Tensor]:
    read = (weight[:, None] @ state[:, 0])[:, 0]  # (20)
    hidden, erase, add = hyper_gates(state, value, p, rounds, deltas)
    memory = hidden + weight[..., None] * (add - erase * hidden)  # (35)
    return read, torch.cat([memory[:, None], state[:, :-1]], 1)


def with_lags(memory: Tensor, lags: int) -> Tensor:
    """`[..., N, d]` as a state `[..., lags + 1, N, d]` whose earlier memories are zero."""
    memory = memory.unsqueeze(-3)
    return pad(memory, (0, 0, 0, 0, 0, lags)) if lags else memory


def _scan(
    step: Callable[..., tuple[Tensor, Tensor]],
    rows: Sequence[Tensor],
    state: Tensor,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    steps = rows[0].shape[1]
    if steps == 0:
        return rows[1].clone(), state.clone()
    if lengths is not None:
        live = torch.arange(steps, device=state.device) < lengths.to(state.device)[:, None]
        rows = [row.where(live[..., None], 0) for row in rows]
    reads = []
    for t, inputs in enumerate(zip(*(row.unbind(1) for row in rows), strict=True)):
        read, after = step(state, *inputs)
        if lengths is not None:
            read = read.where(live[:, t, None], 0)
            after = after.where(live[:, t].view(-1, *[1] * (state.ndim - 1)), state)
        reads.append(read)
        state = after
    return torch.stack(reads, 1), state


def _unpacked(rows: Sequence[Tensor], lengths: Tensor) -> tuple[list[Tensor], Tensor]:
    """Packed rows as `[B, T, ...]`, and which of those are not padding."""
    steps = torch.arange(int(lengths.max()) if len(lengths) else 0, device=rows[0].device)
    live = steps < lengths.to(steps.device)[:, None]
    return [row.new_zeros(*live.shape, row.shape[-1]).index_put((live,), row) for row in rows], live


def _without_autocast(device: torch.device) -> AbstractContextManager:
    can_autocast = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if can_autocast else nullcontext()


def in_either_layout(
    scan: Callable[..., tuple[Tensor, Tensor]],
    rows: Sequence[Tensor],
    state: Tensor,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """`scan(*rows, state, lengths=lengths)` at full precision, for padded or packed rows."""
    packed = rows[0].ndim == 2
    if packed and lengths is not None:
        rows, live = _unpacked(rows, lengths)
    with _without_autocast(state.device):
        reads, state = scan(*rows, state, lengths=lengths)
    return reads[live] if packed else reads, state


def memory_scan(
    weights: Tensor, erase: Tensor, add: Tensor, memory: Tensor, lengths: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`ktfast.ops.memory_scan`, one step at a time."""
    return _scan(memory_step, (weights, erase, add), memory.expand(len(weights), -1, -1), lengths)


def hyper_scan(
    weights: Tensor,
    values: Tensor,
    state: Tensor,
    parameters: HyperParameters,
    rounds: int = 2,
    deltas: Sequence[float] = (1.5, 1.5),
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`ktfast.ops.hyper_scan`, one step at a time."""
    if state.ndim < 4:
        state = with_lags(state, lags_of(parameters)).expand(len(weights), -1, -1, -1)
    step = partial(hyper_step, p=parameters, rounds=rounds, deltas=deltas)
    return _scan(step, (weights, values), state, lengths)


def lstm_scan(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, lengths: Tensor
) -> tuple[Tensor, ...]:
    """An LSTM, given the inputs' part of its gates `[L, 4 * d]` and its recurrent matrix.

    Returns the hidden vector before each row, and each student's last hidden vector and cell.
    """

    def step(state: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state.unbind(1)
        enter, forget, candidate, leave = (gates + linear(hidden, weight)).chunk(4, 1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        return hidden, torch.stack([leave.sigmoid() * cell.tanh(), cell], 1)

    rows, live = _unpacked([gates], lengths)
    before, state = _scan(step, rows, torch.stack([hidden, cell], 1), lengths)
    return before[live], *state.unbind(1)


def kept(rows: Tensor, columns: Tensor, dropout: float, seed: Tensor) -> Tensor:
    """Whether dropout keeps each place of a mask: a hash of its row, its column and the seed."""

    def scramble(x: Tensor) -> Tensor:
        x = x % 2**32
        x = (x ^ x >> 16) * 0x21F0AAAD % 2**32
        x = (x ^ x >> 15) * 0x735A2D97 % 2**32
        return x ^ x >> 15

    threshold = (torch.tensor(dropout, dtype=torch.float32, device="cpu") * 2**24).long()
    return scramble(scramble(scramble(rows) + seed) + columns) >> 8 >= threshold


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
    """`ktfast.ops.monotonic_attention`, on whole `[B, heads, T, T]` arrays."""
    device, packed = queries.device, queries.ndim == 2
    rates = rates.expand(*queries.shape[:-1], -1)
    numbers = torch.arange(rates.numel(), device=device).view(rates.shape)
    rows = [queries, keys, values, rates, numbers]
    if lengths is not None and packed:
        rows, live = _unpacked(rows, lengths)
    elif lengths is not None:
        live = torch.arange(queries.shape[1], device=device) < lengths.to(device)[:, None]
        rows = [row.where(live[..., None], 0) for row in rows]
    queries, keys, values, rates, numbers = (
        row.unflatten(2, (rates.shape[-1], -1)).transpose(1, 2) for row in rows
    )
    steps = torch.arange(keys.shape[2], device=device)
    behind = steps[:, None] - steps
    visible = behind >= int(strict)

    def softmax(scores: Tensor) -> Tensor:
        return scores.where(visible, -1e30).softmax(-1) * visible

    with _without_autocast(device):
        scores = queries @ keys.mT / keys.shape[3] ** 0.5
        # (13), summed from the end so that small shares stay accurate
        later = pad(softmax(scores.detach()).flip(-1).cumsum(-1).flip(-1), (0, 1))[..., 1:]
        fading = (-rates * (later * behind).sqrt()).exp().clamp(min=floor)  # (12)
        weights = softmax(scores * fading)  # (11)
        if dropout:
            seed = torch.randint(1 << 32, (), device=device) if seed is None else seed
            weights = weights * kept(numbers, steps, dropout, seed) / (1 - dropout)
        reads = (weights @ values).transpose(1, 2).flatten(2)
    if lengths is None:
        return reads
    return reads[live] if packed else reads.where(live[..., None], 0)
