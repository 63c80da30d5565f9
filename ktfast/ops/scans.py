"""The public ops: check the arguments once, then run a kernel or the reference."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ktfast.ops import checks, derivatives, reference
from ktfast.ops.kernels import backends, first_use, hyper, library
from ktfast.ops.kernels.memory import MemoryKernel
from ktfast.ops.precision import wants_tensor_cores
from ktfast.ops.reference import HyperParameters

_WIDE = torch.float32, torch.float64
_MEMORY = library.register(MemoryKernel())
_HYPER = library.register(hyper.HyperKernel())
_tape_budget = 1 << 30


def set_tape_budget(size: int) -> int:
    """Sets how much one call may save for backward.

    A larger call saves nothing, and its backward recomputes a piece at a time.

    Args:
        size: In bytes. It starts at 1 GiB.

    Returns:
        The previous budget.

    Example:
        >>> usual = ktfast.ops.set_tape_budget(1 << 20)
        >>> ktfast.ops.set_tape_budget(usual)
        1048576
    """
    global _tape_budget
    checks.count("set_tape_budget", "size", size, 0, 1 << 62)
    previous, _tape_budget = _tape_budget, int(size)
    return previous


def memory_scan(
    weights: Tensor, erase: Tensor, add: Tensor, memory: Tensor, lengths: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """DKVMN's memory: each step reads `w @ M`, then writes `M + w[:, None] * (a - e * M)`.

    Args:
        weights: `[B, T, N]`, the attention.
        erase: `[B, T, d]`.
        add: `[B, T, d]`.
        memory: `[N, d]` for all students, or `[B, N, d]`.
        lengths: `[B]`, each student's count of steps; by default T.

    Returns:
        The reads `[B, T, d]`, zero past each length, and each student's last memory `[B, N, d]`.

    Example:
        >>> rows = torch.rand(2, 7, 4)
        >>> ktfast.ops.memory_scan(rows, rows, rows, torch.zeros(4, 4))[0].shape
        torch.Size([2, 7, 4])
    """
    return _memory_scan("memory_scan", False, weights, erase, add, memory, lengths)


def memory_scan_packed(
    weights: Tensor, erase: Tensor, add: Tensor, memory: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """`memory_scan` without padding: L rows, student after student.

    Args:
        weights: `[L, N]`, the attention.
        erase: `[L, d]`.
        add: `[L, d]`.
        memory: `[N, d]` for all students, or `[B, N, d]`.
        lengths: `[B]`, which add up to L.

    Returns:
        The reads `[L, d]`, and each student's last memory `[B, N, d]`.

    Example:
        >>> rows, lengths = torch.rand(7, 4), torch.tensor([5, 2])
        >>> ktfast.ops.memory_scan_packed(rows, rows, rows, torch.zeros(4, 4), lengths)[1].shape
        torch.Size([2, 4, 4])
    """
    return _memory_scan("memory_scan_packed", True, weights, erase, add, memory, lengths)


def hyper_scan(
    weights: Tensor,
    values: Tensor,
    state: Tensor,
    parameters: HyperParameters,
    rounds: int = 2,
    deltas: Sequence[float] = (1.5, 1.5),
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The Deep-IRT hypernetwork's memory; `reference.hyper_step` spells out one step.

    Args:
        weights: `[B, T, N]`, the attention.
        values: `[B, T, d]`.
        state: A first memory, `[N, d]` or `[B, N, d]`, or the state from an earlier call.
        parameters: The linear layers. The width of `history_weight` sets the lags.
        rounds: How many times the value and the memory rescale each other.
        deltas: The largest factors on the value and on the memory in one round.
        lengths: `[B]`, each student's count of steps; by default T.

    Returns:
        The reads `[B, T, d]`, zero past each length, and the state `[B, lags + 1, N, d]`,
        newest first.

    Example:
        >>> layer = ktfast.nn.HyperMemory(4, 4)
        >>> rows = torch.rand(2, 7, 4)
        >>> ktfast.ops.hyper_scan(rows, rows, layer.initial, layer.hyper_parameters())[1].shape
        torch.Size([2, 1, 4, 4])
    """
    return _hyper_scan(
        "hyper_scan", False, weights, values, state, parameters, rounds, deltas, lengths
    )


def hyper_scan_packed(
    weights: Tensor,
    values: Tensor,
    state: Tensor,
    parameters: HyperParameters,
    rounds: int = 2,
    deltas: Sequence[float] = (1.5, 1.5),
    *,
    lengths: Tensor,
) -> tuple[Tensor, Tensor]:
    """`hyper_scan` without padding: L rows, student after student.

    Args:
        weights: `[L, N]`, the attention.
        values: `[L, d]`.
        state: A first memory, `[N, d]` or `[B, N, d]`, or the state from an earlier call.
        parameters: The linear layers. The width of `history_weight` sets the lags.
        rounds: How many times the value and the memory rescale each other.
        deltas: The largest factors on the value and on the memory in one round.
        lengths: `[B]`, which add up to L.

    Returns:
        The reads `[L, d]`, and the state `[B, lags + 1, N, d]`, newest first.

    Example:
        >>> layer = ktfast.nn.HyperMemory(4, 4)
        >>> rows, lengths = torch.rand(7, 4), torch.tensor([5, 2])
        >>> arguments = rows, rows, layer.initial, layer.hyper_parameters()
        >>> ktfast.ops.hyper_scan_packed(*arguments, lengths=lengths)[0].shape
        torch.Size([7, 4])
    """
    return _hyper_scan(
        "hyper_scan_packed", True, weights, values, state, parameters, rounds, deltas, lengths
    )


def _memory_scan(
    op: str,
    packed: bool,
    weights: Tensor,
    erase: Tensor,
    add: Tensor,
    memory: Tensor,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    students, slots, dim = checks.sizes(op, weights, "erase", erase, lengths, packed)
    checks.like(op, "add", add, weights, erase.shape)
    checks.like(op, "memory", memory, weights, (slots, dim), (students, slots, dim))
    return memory_scan_trusting(op, weights, erase, add, memory, lengths)


def memory_scan_trusting(
    op: str, weights: Tensor, erase: Tensor, add: Tensor, memory: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """For a caller whose shapes are right."""
    return _scan(op, _MEMORY, [memory, weights, erase, add], lengths)


def _hyper_scan(
    op: str,
    packed: bool,
    weights: Tensor,
    values: Tensor,
    state: Tensor,
    parameters: HyperParameters,
    rounds: int,
    deltas: Sequence[float],
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    students, slots, dim = checks.sizes(op, weights, "values", values, lengths, packed)
    checks.hyper_parameters(op, parameters, weights, dim)
    checks.rounds_and_deltas(op, rounds, deltas)
    lags, memory = reference.lags_of(parameters), (slots, dim)
    checks.like(
        op, "state", state, weights, memory, (students, *memory), (students, lags + 1, *memory)
    )
    if state.ndim < 4:
        state = reference.with_lags(state, lags)
    return hyper_scan_stacked(
        op, weights, values, state, hyper.stack(parameters), rounds, deltas, lengths
    )


def hyper_scan_stacked(
    op: str,
    weights: Tensor,
    values: Tensor,
    state: Tensor,
    stacked: Sequence[Tensor],
    rounds: int,
    deltas: Sequence[float],
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """For a caller whose shapes are right, and who may keep `hyper.stack`'s result."""
    half = wants_tensor_cores(weights) and not first_use.without_tensor_cores
    return _scan(op, _HYPER, [state, weights, values, *stacked], lengths, rounds, *deltas, half)


def _scan(
    op: str, scan: library.Scan, tensors: list[Tensor], lengths: Tensor | None, *settings: Any
) -> tuple[Tensor, Tensor]:
    """`tensors` are the state, the rows and the parameters."""
    weights, dtype = tensors[1], tensors[2].dtype
    state, *inputs = [each if each.dtype in _WIDE else each.float() for each in tensors]
    if (
        dtype is torch.float64
        or not (weights.is_cpu or backends.has_kernels(weights.device))
        or derivatives.are_transformed()
    ):
        if lengths is not None and not torch.compiler.is_compiling():
            checks.length_values(op, lengths, weights.shape[:-1])
        reads, state = scan.kernel.reference(state, lengths, *inputs, *settings)
    elif torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        reads, state = scan.differentiable(_tape_budget, state, lengths, *inputs, *settings)[:2]
    else:
        reads, state = scan.inference(state, lengths, *inputs, *settings)
    return reads if reads.dtype is dtype else reads.to(dtype), state
