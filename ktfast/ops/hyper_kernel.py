"""Calls the compiled hypernetwork, and finishes its parameters' gradients.

csrc/kernels.h defines each buffer, and the orders that the indices here follow.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ktfast.ops import backends
from ktfast.ops.kernel import Call, Kernel, Shape
from ktfast.ops.reference import HyperParameters, lags_of

ERASE, MIX, ADD, HIDDEN = range(4)  # planes of the gates and of their gradients; signals
POOL_BIAS, ROUNDS = 4, 5  # signals
ADD_MIX, ERASE_VALUE, MIX_VALUE, MEMORY_GATE, HISTORY = range(3, 8)  # matrices
GATE_BIAS, BIASES = 4, 5


def stack(p: HyperParameters) -> tuple[Tensor, Tensor, Tensor]:
    """The parameters as the kernels take them: matrices, biases and pool."""
    matrices = [
        p.erase_memory_weight,
        p.mix_memory_weight,
        p.add_memory_weight,
        p.add_mix_weight,
        p.erase_value_weight,
        p.mix_value_weight,
        p.memory_gate_weight,
    ]
    if p.history_weight is not None:
        matrices += p.history_weight.chunk(lags_of(p) + 1, 1)
    history_bias = torch.zeros_like(p.add_mix_bias) if p.history_bias is None else p.history_bias
    biases = [
        p.erase_value_bias,
        p.mix_value_bias,
        p.add_mix_bias,
        history_bias,
        p.memory_gate_bias,
    ]
    return torch.stack(matrices), torch.stack(biases), torch.cat([p.pool_weight[0], p.pool_bias])


class HyperKernel(Kernel):
    name = "hyper_scan"
    rows = ("weights", "values")
    parameters = ("matrices", "biases", "pool")
    settings = ("int rounds", "float delta1", "float delta2")
    state_ndim = 3
    tape_count = 3

    def tape_shapes(
        self, state: Tensor, length: int, students: int, settings: Sequence[Any]
    ) -> list[Shape]:
        kept, slots, dim = state.shape[-3:]
        pitch = backends.backend_for(state.device).pitch(dim)
        return [
            (length + students * kept, slots, pitch),
            (3 if kept == 1 else 4, length, slots, pitch),
            (length, 4 * settings[0] + 3, pitch),
        ]

    def _run(self, call: Call, tape: Sequence[Tensor], backward: bool, *others: object) -> None:
        backend, address = call.backend, call.backend.address
        matrices, biases, pool = call.parameters
        lags, pitch = call.state_shape[1] - 1, backend.pitch(call.dim)
        spare = pitch - call.dim
        matrices = pad(matrices if backward else matrices.mT, (0, spare, 0, spare)).contiguous()
        biases = pad(biases, (0, spare))
        floats = backend.kernels.hyper_workspace(call.launch, call.problem, lags)
        workspace = backend.empty((floats,)) if floats else None
        inputs = (
            address(call.rows[0], call.weights_shape),
            address(call.rows[1], call.values_shape),
            address(matrices, (HISTORY + (lags + 1 if lags else 0), pitch, pitch)),
            address(biases, (BIASES, pitch)),
            address(pool, (call.slots + 1,)),
            *self.tape_addresses(call, tape),
            address(workspace, (floats,)),
        )
        rounds, *deltas = call.settings
        run = backend.kernels.hyper_backward if backward else backend.kernels.hyper_forward
        run(call.launch, call.problem, (rounds, lags, *deltas), inputs, *others)

    def run_forward(self, call: Call, tape: Sequence[Tensor], reads: Tensor, state: Tensor) -> None:
        self._run(call, tape, False, call.state_address(), call.output_addresses(reads, state))

    def backward(
        self, call: Call, tape: Sequence[Tensor], grad_reads: Tensor, grad_state: Tensor
    ) -> list[Tensor]:
        backend, dim, rounds = call.backend, call.dim, call.settings[0]
        memories, gates, vectors = tape
        lags, pitch = call.state_shape[1] - 1, backend.pitch(dim)
        stacked = (len(call.parameters[0]), pitch, pitch)
        shapes = (
            call.weights_shape,
            call.values_shape,
            call.state_shape,
            (call.length, call.slots),
            (call.length, ROUNDS + rounds, pitch),
            (call.launch[0], *stacked) if backend.is_cpu else (4, *gates.shape[1:]),
            memories.shape if lags and not backend.is_cpu else (0,),
        )
        weights, values, state, pool, signals, products, blend = grads = [
            *map(backend.empty, shapes)
        ]
        if backend.is_cpu:
            products.zero_()
        outputs = call.output_addresses(grad_reads, grad_state)
        self._run(call, tape, True, (*outputs, *map(backend.address, grads, shapes)))

        if backend.is_cpu:
            matrices = products.sum(0)
        else:
            matrices = backend.empty(stacked)
            for gate in ERASE, MIX, ADD:
                _sum_outer(products[gate], products[HIDDEN], matrices[gate])
            _sum_outer(products[ADD], gates[MIX], matrices[ADD_MIX])
            for lag in range(lags + 1 if lags else 0):
                _sum_outer(blend[lag:], memories[: len(memories) - lag], matrices[HISTORY + lag])
        _sum_outer(signals[:, ERASE], vectors[:, rounds], matrices[ERASE_VALUE])
        _sum_outer(signals[:, MIX], vectors[:, rounds], matrices[MIX_VALUE])
        for r in range(rounds):
            matrices[MEMORY_GATE].addmm_(
                signals[:, ROUNDS + r].T, vectors[:, r + 1], beta=min(r, 1)
            )
        if rounds == 0:
            matrices[MEMORY_GATE] = 0
        totals = signals.sum(0)[:, :dim]
        biases = torch.cat([totals[:GATE_BIAS], totals[ROUNDS:].sum(0, keepdim=True)])
        pool = torch.cat([pool.sum(0), totals[POOL_BIAS].sum(0, keepdim=True)])
        return [state, weights, values, matrices[:, :dim, :dim].contiguous(), biases, pool]


def _sum_outer(grad: Tensor, inputs: Tensor, out: Tensor) -> None:
    """A linear layer's weight gradient. With `out`, autocast leaves the product in float32."""
    torch.mm(grad.flatten(0, -2).T, inputs.flatten(0, -2), out=out)
