"""What the two fused recurrences have in common, seen from the op that wraps them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ktfast.ops.kernels import backends
from ktfast.ops.kernels.spans import Spans

Shape = tuple[int, ...]


class Buffer(NamedTuple):
    shape: Shape
    dtype: torch.dtype = torch.float32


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
        self.spans = Spans(kernel.name, backend, self.leading, lengths)
        self.length, self.students = self.spans.rows, self.spans.students
        self.state_shape = kernel.state_shape(state, self.students)
        self.shared = state.ndim < len(self.state_shape)
        self.launch = backend.launch()
        self.problem = self.spans.problem(self.slots, self.dim, self.shared)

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

    def on_tensor_cores(self, state: Tensor, settings: Sequence[Any]) -> bool:
        return False

    def in_float32(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The same rows, parameters and settings, but for any request for tensor cores."""
        return inputs

    @abstractmethod
    def reference(self, state: Tensor, lengths: Tensor | None, *inputs: Any) -> tuple[Tensor, ...]:
        """The op in plain PyTorch."""

    @abstractmethod
    def sample(self, call: Call, normal: Callable[..., Tensor], rows: int) -> list[Any]:
        """Tame random inputs and settings that take the kernel that `call` takes."""

    @abstractmethod
    def tape(
        self, state: Tensor, length: int, students: int, settings: Sequence[Any]
    ) -> list[Buffer]:
        """What forward saves for backward, for `length` rows."""

    def tape_bytes(self, state: Tensor, length: int, students: int, settings: Sequence[Any]) -> int:
        parts = self.tape(state, length, students, settings)
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in parts)

    def tape_addresses(self, call: Call, tape: Sequence[Tensor]) -> list[int]:
        if not tape:
            return [0] * self.tape_count
        parts = self.tape(call.state, call.length, call.students, call.settings)
        return [call.backend.address(each, *part) for each, part in zip(tape, parts, strict=True)]

    def forward(self, call: Call, record: bool) -> tuple[Tensor, ...]:
        """The reads, the last state and, when recording, the tape."""
        empty = call.backend.empty
        reads, state = empty(call.values_shape), empty(call.state_shape)
        parts = self.tape(call.state, call.length, call.students, call.settings) if record else []
        tape = [empty(*part) for part in parts]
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
