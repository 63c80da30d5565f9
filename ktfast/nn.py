"""The two memories as layers for your own models."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ktfast import ops
from ktfast.ops import checks

ABILITY_SCALE = 3.0  # logit = 3 * ability - difficulty, (10) and (23)
Scan = Callable[..., tuple[Tensor, Tensor]]
_FIELDS = [name.rsplit("_", 1) for name in ops.HyperParameters._fields]


class _Memory(nn.Module):
    def __init__(self, slots: int, dim: int) -> None:
        super().__init__()
        checks.count(type(self).__name__, "slots", slots, 1, checks.MAX_SIZE)
        checks.count(type(self).__name__, "dim", dim, 1, checks.MAX_SIZE)
        self.slots, self.dim = slots, dim
        self.initial = nn.Parameter(torch.empty(slots, dim))

    def reset_parameters(self) -> None:
        """Xavier weights and zero biases."""
        for parameter in self.parameters():
            (nn.init.xavier_uniform_ if parameter.ndim == 2 else nn.init.zeros_)(parameter)

    def _check(self, weights: Tensor, values: Tensor) -> bool:
        """Returns whether the batch is packed."""
        for name, tensor, size in ("weights", weights, self.slots), ("values", values, self.dim):
            checks.floating(type(self).__name__, name, tensor)
            if tensor.ndim not in (2, 3) or tensor.shape != (*weights.shape[:-1], size):
                raise ValueError(
                    f"{type(self).__name__}: {name} must have shape [B, T, {size}], or [L, {size}] "
                    f"when packed, with a row for each step; got {list(tensor.shape)}"
                )
        return weights.ndim == 2

    def extra_repr(self) -> str:
        return f"slots={self.slots}, dim={self.dim}"


class KeyValueMemory(_Memory):
    """DKVMN's erase/add memory, with the two layers that make its gates.

    Args:
        slots: N, from 1 to 256.
        dim: The width of each slot, from 1 to 256.

    Example:
        >>> reads, state = ktfast.nn.KeyValueMemory(4, 8)(torch.rand(2, 7, 4), torch.rand(2, 7, 8))
        >>> state.shape
        torch.Size([2, 4, 8])
    """

    def __init__(self, slots: int, dim: int) -> None:
        super().__init__(slots, dim)
        self.erase = nn.Linear(dim, dim)
        self.add = nn.Linear(dim, dim)
        self.reset_parameters()

    def gates(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.erase(values).sigmoid(), self.add(values).tanh()  # (24, 25)

    def forward(
        self,
        weights: Tensor,
        values: Tensor,
        state: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Reads and then writes, at each step.

        Args:
            weights: The attention, `[B, T, slots]`, or `[L, slots]` when packed.
            values: `[B, T, dim]`, or `[L, dim]`.
            state: From an earlier call; by default every student starts from `initial`.
            lengths: `[B]`, each student's count of steps. Packed rows need it.

        Returns:
            The reads, shaped like `values`, and the state `[B, slots, dim]`.

        Example:
            >>> layer = ktfast.nn.KeyValueMemory(4, 8)
            >>> reads, state = layer(torch.rand(7, 4), torch.rand(7, 8), None, torch.tensor([5, 2]))
        """
        packed = self._check(weights, values)
        scan: Scan = ops.memory_scan_packed if packed else ops.memory_scan
        if lengths is not None and not packed:  # or a NaN there would reach the gates' parameters
            checks.sizes("KeyValueMemory", weights, "values", values, lengths, packed)
            steps = torch.arange(values.shape[1], device=values.device)
            live = steps < lengths.to(values.device, non_blocking=True)[:, None]
            values = values.where(live[..., None], 0)
        return scan(weights, *self.gates(values), self.initial if state is None else state, lengths)


class HyperMemory(_Memory):
    """The Deep-IRT hypernetwork's memory.

    Args:
        slots: N, from 1 to 256.
        dim: The width of each slot, from 1 to 256.
        rounds: How many times the value and the memory rescale each other, up to 8.
        deltas: The largest factors on the value and on the memory in one round.
        lags: How many earlier memories each step also sees, up to 5.

    Example:
        >>> layer = ktfast.nn.HyperMemory(4, 8, lags=1)
        >>> layer(torch.rand(3, 7, 4), torch.rand(3, 7, 8))[1].shape
        torch.Size([3, 2, 4, 8])
    """

    def __init__(
        self,
        slots: int,
        dim: int,
        rounds: int = 2,
        deltas: Sequence[float] = (1.5, 1.5),
        lags: int = 0,
    ) -> None:
        super().__init__(slots, dim)
        checks.rounds_and_deltas("HyperMemory", rounds, deltas)
        checks.count("HyperMemory", "lags", lags, 0, checks.MAX_LAGS)
        self.rounds, self.deltas, self.lags = rounds, tuple(deltas), lags
        self.history = nn.Linear((lags + 1) * dim, dim) if lags else None
        self.pool = nn.Linear(slots, 1)
        self.memory_gate = nn.Linear(dim, dim)
        self.erase_value = nn.Linear(dim, dim)
        self.erase_memory = nn.Linear(dim, dim, bias=False)
        self.mix_value = nn.Linear(dim, dim)
        self.mix_memory = nn.Linear(dim, dim, bias=False)
        self.add_mix = nn.Linear(dim, dim)
        self.add_memory = nn.Linear(dim, dim, bias=False)
        self.reset_parameters()

    def hyper_parameters(self) -> ops.HyperParameters:
        found: list[Any] = [getattr(getattr(self, layer), kind, None) for layer, kind in _FIELDS]
        return ops.HyperParameters(*found)

    def forward(
        self,
        weights: Tensor,
        values: Tensor,
        state: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Reads and then writes, at each step.

        Args:
            weights: The attention, `[B, T, slots]`, or `[L, slots]` when packed.
            values: `[B, T, dim]`, or `[L, dim]`.
            state: From an earlier call; by default every student starts from `initial`.
            lengths: `[B]`, each student's count of steps. Packed rows need it.

        Returns:
            The reads, shaped like `values`, and the state `[B, lags + 1, slots, dim]`, whose
            newest memory is first.

        Example:
            >>> layer = ktfast.nn.HyperMemory(4, 8)
            >>> reads, state = layer(torch.rand(7, 4), torch.rand(7, 8), None, torch.tensor([5, 2]))
        """
        scan: Scan = ops.hyper_scan_packed if self._check(weights, values) else ops.hyper_scan
        state = self.initial if state is None else state
        return scan(
            weights,
            values,
            state,
            self.hyper_parameters(),
            self.rounds,
            self.deltas,
            lengths=lengths,
        )

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, rounds={self.rounds}, deltas={self.deltas}, lags={self.lags}"
        )
