"""Calls the compiled erase/add memory. csrc/kernels.h defines each buffer."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ktfast.ops import reference
from ktfast.ops.kernels import backends
from ktfast.ops.kernels.kernel import Buffer, Call, Kernel


class MemoryKernel(Kernel):
    name = "memory_scan"
    rows = ("weights", "erase", "add")
    state_ndim = 2
    tape_count = 1

    def reference(self, state: Tensor, lengths: Tensor | None, *inputs: Any) -> tuple[Tensor, ...]:
        return reference.in_either_layout(reference.memory_scan, inputs, state, lengths)

    def sample(self, call: Call, normal: Callable[..., Tensor], rows: int) -> list[Any]:
        erase, add = normal(2, rows, call.dim)
        return [normal(rows, call.slots).softmax(1), erase.sigmoid(), add.tanh()]

    def tape(
        self, state: Tensor, length: int, students: int, settings: Sequence[Any]
    ) -> list[Buffer]:
        backend, (slots, dim) = backends.backend_for(state.device), state.shape[-2:]
        interval = backend.kernels.checkpoint_interval
        return [Buffer(((length + interval - 1) // interval, slots, backend.pitch(dim)))]

    def _inputs(self, call: Call, tape: Sequence[Tensor]) -> tuple[int, ...]:
        address = call.backend.address
        weights, erase, add = call.rows
        return (
            address(weights, call.weights_shape),
            address(erase, call.values_shape),
            address(add, call.values_shape),
            call.state_address(),
            *self.tape_addresses(call, tape),
        )

    def run_forward(self, call: Call, tape: Sequence[Tensor], reads: Tensor, state: Tensor) -> None:
        inputs, outputs = self._inputs(call, tape), call.output_addresses(reads, state)
        call.backend.run("memory_forward", call.launch, call.problem, inputs, outputs)

    def backward(
        self, call: Call, tape: Sequence[Tensor], grad_reads: Tensor, grad_state: Tensor
    ) -> list[Tensor]:
        backend = call.backend
        parts = backend.kernels.memory_parts(call.launch, call.problem)
        partials = call.weights_shape if parts == 1 else (parts, *call.weights_shape)
        shapes = partials, call.values_shape, call.values_shape, call.state_shape
        weights, erase, add, memory = grads = [*map(backend.empty, shapes)]
        backend.run(
            "memory_backward",
            call.launch,
            call.problem,
            self._inputs(call, tape),
            (*call.output_addresses(grad_reads, grad_state), *map(backend.address, grads, shapes)),
        )
        return [memory, weights if parts == 1 else weights.sum(0), erase, add]
