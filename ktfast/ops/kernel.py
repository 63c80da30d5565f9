"""What the two fused recurrences have in common, seen from the op that wraps them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ktfast.ops import backends, checks

Shape = tuple[int, ...]


class Call:
    """One batch on one back end, padded `[B, T, ...]` or packed `[L, ...]`."""

    def __init__(
        self, kernel: "Kernel", state: Tensor, lengths: Tensor | None, inputs: Sequence[Any]
    ) -> None:
        self.backend = backend = backends.backend_for(state.device)
        self.state = state.contiguous()
        tensors = [tensor.contiguous() for tensor in inputs[: kernel.tensor_count]]
        self.rows, self.parameters = tensors[: len(kernel.rows)], tensors[len(kernel.rows) :]
        self.settings = inputs[kernel.tensor_count :]
        self.weights_shape = tensors[0].shape
        *self.leading, self.slots = self.weights_shape
        self.dim = tensors[1].shape[-1]
        self.values_shape = (*self.leading, self.dim)
        self.length = math.prod(self.leading)
        self.students = self.leading[0] if lengths is None else lengths.shape[0]
        self.state_shape = kernel.state_shape(state, self.students)
        self.shared = state.ndim < len(self.state_shape)
        self.starts = self.lengths = None
        if lengths is not None:
            checks.length_values(kernel.name, lengths, self.leading)
            if len(self.leading) == 2 or self.students > 1 or not lengths.is_cpu:
                self.lengths = lengths.to(
                    state.device, torch.int64, non_blocking=not state.is_cpu
                ).contiguous()
            if len(self.leading) == 1 and self.lengths is not None:
                self.lengths = self.lengths.clamp(0, self.length)
                self.starts = self.lengths.cumsum(0) - self.lengths
        self.launch = backend.launch()
        self.problem = (
            self.students,
            self.length,
            self.slots,
            self.dim,
            backend.address(self.starts, (self.students,), torch.int64),
            backend.address(self.lengths, (self.students,), torch.int64),
            self.shared,
        )

    def state_address(self) -> int:
        return self.backend.address(self.state, self.state_shape[self.shared :])

    def output_addresses(self, reads: Tensor, state: Tensor) -> tuple[int, int]:
        """For the outputs, or their gradients."""
        address = self.backend.address
        return address(reads, self.values_shape), address(state, self.state_shape)


class Kernel(ABC):
    """A recurrence whose op takes `(state, lengths, *rows, *parameters, *settings)`."""

    name: str
    rows: tuple[str, ...]  # `weights` first, then inputs as wide as the memory
    parameters: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # each with its type, as in an op's schema
    state_ndim: int  # for one student
    tape_count: int

    def __init__(self) -> None:
        self.tensor_count = len(self.rows) + len(self.parameters)

    def state_shape(self, state: Tensor, students: int) -> Shape:
        return (students, *state.shape[-self.state_ndim :])

    @abstractmethod
    def tape_shapes(
        self, state: Tensor, length: int, students: int, settings: Sequence[Any]
    ) -> list[Shape]:
        """What forward saves for backward, for `length` rows."""

    def tape_bytes(self, state: Tensor, length: int, students: int, settings: Sequence[Any]) -> int:
        return 4 * sum(map(math.prod, self.tape_shapes(state, length, students, settings)))

    def tape_addresses(self, call: Call, tape: Sequence[Tensor]) -> list[int]:
        if not tape:
            return [0] * self.tape_count
        shapes = self.tape_shapes(call.state, call.length, call.students, call.settings)
        return [call.backend.address(part, shape) for part, shape in zip(tape, shapes, strict=True)]

    def forward(self, call: Call, record: bool) -> tuple[Tensor, ...]:
        """The reads, the last state and, when recording, the tape."""
        empty = call.backend.empty
        reads, state, tape = empty(call.values_shape), empty(call.state_shape), []
        if record:
            tape = [
                *map(empty, self.tape_shapes(call.state, call.length, call.students, call.settings))
            ]
        self.run_forward(call, tape, reads, state)
        return reads, state, *tape

    @abstractmethod
    def run_forward(self, call: Call, tape: Sequence[Tensor], reads: Tensor, state: Tensor) -> None:
        """Fills the tape, the reads and the state."""

    @abstractmethod
    def backward(
        self, call: Call, tape: Sequence[Tensor], grad_reads: Tensor, grad_state: Tensor
    ) -> list[Tensor]:
        """The gradients of each student's incoming state, the rows and the parameters."""
