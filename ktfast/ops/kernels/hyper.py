"""Calls the compiled hypernetwork.

csrc/kernels.h defines each buffer, and the orders that the indices here follow.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ktfast.ops import reference
from ktfast.ops.kernels import backends
from ktfast.ops.kernels.kernel import Buffer, Call, Kernel
from ktfast.ops.reference import HyperParameters, lags_of

# The matrices of the history follow these, one for each memory that it reads.
MATRICES = (
    "erase_memory_weight",
    "mix_memory_weight",
    "add_memory_weight",
    "add_mix_weight",
    "erase_value_weight",
    "mix_value_weight",
    "memory_gate_weight",
)
BIASES = ("erase_value_bias", "mix_value_bias", "add_mix_bias", "history_bias", "memory_gate_bias")
POOL_BIAS, ROUNDS = 4, 5  # signals, after those of the first four biases


def stack(p: HyperParameters) -> tuple[Tensor, Tensor, Tensor]:
    """The parameters as the kernels take them: matrices, biases and pool."""
    matrices = [getattr(p, name) for name in MATRICES]
    if p.history_weight is not None:
        matrices += p.history_weight.chunk(lags_of(p) + 1, 1)
    biases = [getattr(p, name) for name in BIASES]
    biases = [torch.zeros_like(p.add_mix_bias) if bias is None else bias for bias in biases]
    return torch.stack(matrices), torch.stack(biases), torch.cat([p.pool_weight[0], p.pool_bias])


def unstack(matrices: Tensor, biases: Tensor, pool: Tensor) -> HyperParameters:
    named: dict[str, Any] = {name: matrices[i] for i, name in enumerate(MATRICES)}
    named |= {name: biases[i] for i, name in enumerate(BIASES)}
    if len(matrices) > len(MATRICES):
        named["history_weight"] = torch.cat(matrices[len(MATRICES) :].unbind(), 1)
    else:
        named["history_bias"] = None
    return HyperParameters(pool_weight=pool[None, :-1], pool_bias=pool[-1:], **named)


class HyperKernel(Kernel):
    name = "hyper_scan"
    rows = ("weights", "values")
    parameters = ("matrices", "biases", "pool")
    settings = ("int rounds", "float delta1", "float delta2", "bool wants_tensor_cores")
    state_ndim = 3
    tape_count = 3

    def on_tensor_cores(self, state: Tensor, settings: Sequence[Any]) -> bool:
        return settings[-1] and backends.backend_for(state.device).half_pitch(*state.shape[-2:]) > 0

    def in_float32(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return [*inputs[:-1], False]

    def reference(self, state: Tensor, lengths: Tensor | None, *inputs: Any) -> tuple[Tensor, ...]:
        weights, values, matrices, biases, pool, rounds, delta1, delta2, _ = inputs
        scan = partial(
            reference.hyper_scan,
            parameters=unstack(matrices, biases, pool),
            rounds=rounds,
            deltas=(delta1, delta2),
        )
        students = (weights if lengths is None else lengths).shape[0]
        state = state.expand(self.state_shape(state, students))
        return reference.in_either_layout(scan, (weights, values), state, lengths)

    def sample(self, call: Call, normal: Callable[..., Tensor], rows: int) -> list[Any]:
        matrices, biases, pool = (normal(*each.shape) for each in call.parameters)
        inputs = [normal(rows, call.slots).softmax(1), normal(rows, call.dim)]
        parameters = [matrices / call.dim**0.5, biases / 4, pool / call.slots**0.5]
        return [*inputs, *parameters, 2, 1.3, 1.4, call.settings[-1]]

    def _format(
        self, backend: backends.Backend, state: Tensor, settings: Sequence[Any]
    ) -> tuple[int, torch.dtype]:
        """The row length and the dtype of the matrices and the planes."""
        if self.on_tensor_cores(state, settings):
            return backend.half_pitch(*state.shape[-2:]), torch.float16
        return backend.pitch(state.shape[-1]), torch.float32

    def tape(
        self, state: Tensor, length: int, students: int, settings: Sequence[Any]
    ) -> list[Buffer]:
        kept, slots, _ = state.shape[-3:]
        pitch, dtype = self._format(backends.backend_for(state.device), state, settings)
        return [
            Buffer((length + students * kept, slots, pitch), dtype),
            Buffer((3 if kept == 1 else 4, length, slots, pitch), dtype),
            Buffer((length, 4 * settings[0] + 3, pitch)),
        ]

    def _run(self, call: Call, tape: Sequence[Tensor], backward: bool, *others: object) -> None:
        backend, address = call.backend, call.backend.address
        matrices, biases, pool = call.parameters
        rounds, delta1, delta2, _ = call.settings
        pitch, dtype = self._format(call.backend, call.state, call.settings)
        lags, spare, half = call.state_shape[1] - 1, pitch - call.dim, dtype is torch.float16
        matrices = matrices if backward else matrices.mT
        matrices = torch.constant_pad_nd(
            matrices.half() if half else matrices, (0, spare, 0, spare)
        )
        if not backend.is_cpu:  # in strips
            matrices = matrices.unflatten(2, (-1, backend.pitch(1))).transpose(1, 2)
            matrices = matrices.contiguous().view(-1, pitch, pitch)
        matrices = matrices.contiguous()
        biases = torch.constant_pad_nd(biases, (0, spare))
        floats = backend.kernels.hyper_workspace(call.problem, lags, half, backward)
        workspace = backend.empty((floats,)) if floats else None
        inputs = (
            address(call.rows[0], call.weights_shape),
            address(call.rows[1], call.values_shape),
            address(matrices, (len(MATRICES) + (lags + 1 if lags else 0), pitch, pitch), dtype),
            address(biases, (len(BIASES), pitch)),
            address(pool, (call.slots + 1,)),
            *self.tape_addresses(call, tape),
            address(workspace, (floats,)),
        )
        name = ("half_" if half else "") + ("hyper_backward" if backward else "hyper_forward")
        backend.run(
            name, call.launch, call.problem, (rounds, lags, delta1, delta2), inputs, *others
        )

    def run_forward(self, call: Call, tape: Sequence[Tensor], reads: Tensor, state: Tensor) -> None:
        self._run(call, tape, False, call.state_address(), call.output_addresses(reads, state))

    def backward(
        self, call: Call, tape: Sequence[Tensor], grad_reads: Tensor, grad_state: Tensor
    ) -> list[Tensor]:
        backend, dim, rounds = call.backend, call.dim, call.settings[0]
        pitch, _ = self._format(call.backend, call.state, call.settings)
        parts = backend.kernels.hyper_parts(call.launch, call.problem)
        shapes = (
            call.weights_shape,
            call.values_shape,
            call.state_shape,
            (call.length, call.slots),
            (call.length, ROUNDS + rounds, pitch),
            (parts, len(call.parameters[0]), pitch, pitch),
        )
        weights, values, state, pool, signals, matrices = grads = [*map(backend.empty, shapes)]
        outputs = call.output_addresses(grad_reads, grad_state)
        self._run(call, tape, True, (*outputs, *map(backend.address, grads, shapes)))
        totals = signals.sum(0)[:, :dim]
        biases = torch.cat([totals[:POOL_BIAS], totals[ROUNDS:].sum(0, keepdim=True)])
        pool = torch.cat([pool.sum(0), totals[POOL_BIAS].sum(0, keepdim=True)])
        return [state, weights, values, matrices[:, :, :dim, :dim].sum(0), biases, pool]
