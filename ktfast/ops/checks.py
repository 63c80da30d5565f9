"""Argument checks. Each error names the op, the argument, what was expected and what came."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from ktfast.ops import derivatives
from ktfast.ops.reference import HyperParameters

MAX_SIZE, MAX_ROUNDS, MAX_LAGS = 256, 8, 5
_ALWAYS = HyperParameters._fields[:-2]  # the last two are for lags
_IS_BIAS = [name.endswith("bias") for name in _ALWAYS[2:]]
_MOST_SHARE = 1 - 2**-24  # any more is 1 in float32
_SINGLE = (torch.float32, torch.float16, torch.bfloat16)


def count(op: str, name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt, Integral)):
        raise TypeError(f"{op}: {name} must be an integer; got {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{op}: {name} must be from {least} to {most}; got {value}")


def rounds_and_deltas(op: str, rounds: int, deltas: Sequence[float]) -> None:
    count(op, "rounds", rounds, 0, MAX_ROUNDS)
    if not (
        isinstance(deltas, (tuple, list))
        and len(deltas) == 2
        and all(
            isinstance(delta, (float, Real)) and -math.inf < float(delta) < math.inf
            for delta in deltas
        )
    ):
        raise ValueError(f"{op}: deltas must be two finite numbers; got {deltas!r}")


def floating(op: str, name: str, value: object, ndim: int | None = None) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor; got {type(value).__name__}")
    if value.dtype not in _SINGLE and value.dtype is not torch.float64:
        raise TypeError(f"{op}: {name} must have a floating-point dtype; got {value.dtype}")
    if ndim is not None and value.ndim != ndim:
        raise ValueError(f"{op}: {name} must have {ndim} dimensions; got {list(value.shape)}")


def share(op: str, name: str, value: object) -> None:
    if not isinstance(value, (float, Real)):
        raise TypeError(f"{op}: {name} must be a number; got {value!r}")
    if not 0 <= float(value) <= _MOST_SHARE:
        raise ValueError(f"{op}: {name} must be from 0 to under 1; got {value}")


def _beside(op: str, name: str, value: Tensor, first: Tensor, of: str) -> None:
    if value.device != first.device:
        raise ValueError(f"{op}: {name} is on {value.device}, but {of} is on {first.device}")


def like(
    op: str, name: str, value: Any, first: Tensor, *shapes: tuple[int, ...], of: str = "weights"
) -> None:
    """`value` has one of the shapes, and goes with the `first` argument, whose name is `of`."""
    if not isinstance(value, Tensor) or value.dtype is not first.dtype:
        floating(op, name, value)
        if torch.float64 in (value.dtype, first.dtype):
            raise TypeError(f"{op}: {name} is {value.dtype}, but {of} is {first.dtype}")
    _beside(op, name, value, first, of)
    for shape in shapes:
        if value.ndim == len(shape) and value.shape == shape:
            return
    expected = " or ".join(str(list(shape)) for shape in shapes)
    raise ValueError(f"{op}: {name} must have shape {expected}; got {list(value.shape)}")


def sizes(
    op: str, weights: Tensor, name: str, values: Tensor, lengths: Tensor | None, packed: bool
) -> tuple[int, int, int]:
    """Checks the first two inputs and `lengths`, and returns B, N and d."""
    floating(op, "weights", weights, 2 if packed else 3)
    floating(op, name, values, weights.ndim)
    *rows, slots = weights.shape
    dim = values.shape[-1]
    like(op, name, values, weights, (*rows, dim))
    if not 1 <= slots <= MAX_SIZE:
        raise ValueError(f"{op}: weights must have 1 to {MAX_SIZE} slots; got {slots}")
    if not 1 <= dim <= MAX_SIZE:
        raise ValueError(f"{op}: {name} must have 1 to {MAX_SIZE} columns; got {dim}")
    return _students(op, lengths, weights, "weights"), slots, dim


def _students(op: str, lengths: Tensor | None, first: Tensor, of: str) -> int:
    """Checks `lengths` against the rows of the `first` argument, and returns B."""
    rows, packed = first.shape[0], first.ndim == 2
    if lengths is None and not packed:
        return rows
    if not isinstance(lengths, Tensor) or lengths.dtype not in (torch.int64, torch.int32):
        got = lengths.dtype if isinstance(lengths, Tensor) else type(lengths).__name__
        raise TypeError(f"{op}: lengths must be an int64 or int32 tensor; got {got}")
    if lengths.ndim != 1 or not (packed or lengths.shape[0] == rows):
        expected = "B" if packed else rows
        raise ValueError(f"{op}: lengths must have shape [{expected}]; got {list(lengths.shape)}")
    if not lengths.is_cpu:
        _beside(op, "lengths", lengths, first, of)
    if packed and lengths.shape[0] == 0 and rows != 0:
        raise ValueError(f"{op}: lengths is empty, but there are {rows} rows")
    return lengths.shape[0]


def attention(
    op: str, queries: Tensor, keys: Tensor, values: Tensor, rates: Tensor, lengths: Tensor | None
) -> None:
    floating(op, "queries", queries)
    if queries.ndim not in (2, 3):
        raise ValueError(f"{op}: queries must have 2 or 3 dimensions; got {list(queries.shape)}")
    like(op, "keys", keys, queries, queries.shape, of="queries")
    like(op, "values", values, queries, queries.shape, of="queries")
    floating(op, "rates", rates)
    heads, dim = rates.shape[-1] if rates.ndim else 1, queries.shape[-1]
    like(op, "rates", rates, queries, (heads,), (*queries.shape[:-1], heads), of="queries")
    if not 1 <= heads <= dim or dim % heads:
        raise ValueError(f"{op}: rates has {heads} heads, which must divide the {dim} columns")
    _students(op, lengths, queries, "queries")


def seed(op: str, value: object, queries: Tensor) -> None:
    if not isinstance(value, Tensor) or value.dtype is not torch.int64 or value.ndim:
        raise TypeError(f"{op}: seed must be an int64 tensor of no dimensions; got {value!r}")
    _beside(op, "seed", value, queries, "queries")


def length_values(op: str, lengths: Tensor, rows: Sequence[int]) -> list[int]:
    """Lengths on the CPU, checked against `[L]` or `[B, T]`. Kernels bound those on a GPU."""
    if not lengths.is_cpu:
        return []
    # PyTorch 2.6 has no `tolist` within a transform.
    values = [*map(int, lengths)] if derivatives.are_transformed() else lengths.tolist()
    if values and not 0 <= min(values) <= max(values) <= rows[-1]:
        raise ValueError(
            f"{op}: lengths must be from 0 to {rows[-1]}; got {min(values)} to {max(values)}"
        )
    if values and len(rows) == 1 and sum(values) != rows[0]:
        raise ValueError(f"{op}: lengths must add up to the {rows[0]} rows; got {sum(values)}")
    return values


def hyper_parameters(op: str, parameters: HyperParameters, weights: Tensor, dim: int) -> None:
    if not isinstance(parameters, HyperParameters):
        raise TypeError(
            f"{op}: parameters must be a HyperParameters; got {type(parameters).__name__}"
        )
    matrix, bias, dtype, device = (dim, dim), (dim,), weights.dtype, weights.device
    shapes = [(1, weights.shape[-1]), (1,), *(bias if is_bias else matrix for is_bias in _IS_BIAS)]
    for name, value, shape in zip(_ALWAYS, [*parameters][:-2], shapes, strict=True):
        # `like` has the rules; the usual case skips the call, which shows in a single online step.
        if not (
            isinstance(value, Tensor)
            and value.dtype is dtype
            and value.shape == shape
            and value.device == device
        ):
            like(op, f"parameters.{name}", value, weights, shape)
    if parameters.history_weight is not None or parameters.history_bias is not None:
        lagged = [(dim, (lags + 1) * dim) for lags in range(1, MAX_LAGS + 1)]
        like(op, "parameters.history_weight", parameters.history_weight, weights, *lagged)
        like(op, "parameters.history_bias", parameters.history_bias, weights, bias)
