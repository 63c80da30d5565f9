"""Backward for a batch whose tape would exceed the budget.

Forward saved nothing. Students are taken in groups, and a group that is still too long is cut in
time: the state at each cut is recomputed and kept, and the pieces are then recorded and
differentiated from last to first. When the kept states would exceed the budget too, there are
fewer cuts and each piece is cut again.
"""

import math

import torch
from torch import Tensor

from ktfast.ops.kernels.kernel import Call, Kernel


class Replay:
    def __init__(self, kernel: Kernel, call: Call, budget: int, grad_reads: Tensor) -> None:
        self.kernel, self.call, self.budget = kernel, call, budget
        self.rows = [rows.flatten(0, -2) for rows in call.rows]
        self.grad_reads = grad_reads.flatten(0, -2)
        self.grad_rows = [torch.zeros_like(rows) for rows in self.rows]
        self.grad_parameters = [torch.zeros_like(parameter) for parameter in call.parameters]
        self.row_bytes = kernel.tape_bytes(call.state, 1024, 0, call.settings) // 1024
        self.student_bytes = kernel.tape_bytes(call.state, 0, 1, call.settings)
        is_even = call.spans.starts is None  # each student has the same count of rows
        steps = call.length // max(call.students, 1) if is_even else call.length
        starts = (
            torch.arange(call.students) * steps
            if call.spans.starts is None
            else call.spans.starts.cpu()
        )
        lengths = (
            torch.full_like(starts, steps)
            if call.spans.lengths is None
            else call.spans.lengths.cpu()
        )
        self.starts = starts.clamp(max=call.length)
        self.lengths = lengths.clamp(0, steps).minimum(call.length - self.starts)

    def backward(self, grad_state: Tensor) -> list[Tensor]:
        call = self.call
        states, grad_incoming = call.state.expand(call.state_shape), torch.empty_like(grad_state)
        waiting = self.lengths.argsort(descending=True, stable=True)
        while len(waiting):
            longest = int(self.lengths[waiting[0]])
            whole, single_steps = (
                self.budget // (max(steps, 1) * self.row_bytes + self.student_bytes)
                for steps in (longest, 1)
            )
            size = max(whole, min(call.backend.width(), single_steps), 1)
            group, waiting = waiting[:size], waiting[size:]
            grad_incoming[group] = self._stretch(
                group, 0, longest, states[group], grad_state[group]
            )
        grad_rows = [
            grad.view_as(rows) for grad, rows in zip(self.grad_rows, call.rows, strict=True)
        ]
        return [grad_incoming, *grad_rows, *self.grad_parameters]

    def _stretch(self, group: Tensor, first: int, last: int, state: Tensor, grad: Tensor) -> Tensor:
        """Takes the state's gradient from step `last` back to step `first`."""
        affordable = max((self.budget // len(group) - self.student_bytes) // self.row_bytes, 1)
        if last - first <= affordable:
            return self._differentiate(group, first, last, state, grad)
        count = min(math.ceil((last - first) / affordable), max(self.budget // state.nbytes, 2))
        cuts = [first + (last - first) * i // count for i in range(count + 1)]
        states = [state]
        for i in range(count - 1):
            piece, _ = self._piece(group, cuts[i], cuts[i + 1], states[-1])
            states.append(self.kernel.forward(piece, record=False)[1])
        for i in reversed(range(count)):
            grad = self._stretch(group, cuts[i], cuts[i + 1], states.pop(), grad)
        return grad

    def _piece(self, group: Tensor, first: int, last: int, state: Tensor) -> tuple[Call, Tensor]:
        """Those steps of those students as a packed batch, and where its rows came from."""
        lengths = (self.lengths[group] - first).clamp(0, last - first)
        shifts = self.starts[group] + first - (lengths.cumsum(0) - lengths)
        index = (shifts.repeat_interleave(lengths) + torch.arange(int(lengths.sum()))).to(
            state.device
        )
        rows = [rows.index_select(0, index) for rows in self.rows]
        return Call(
            self.kernel, state, lengths, [*rows, *self.call.parameters, *self.call.settings]
        ), index

    def _differentiate(
        self, group: Tensor, first: int, last: int, state: Tensor, grad: Tensor
    ) -> Tensor:
        piece, index = self._piece(group, first, last, state)
        tape = self.kernel.forward(piece, record=True)[2:]
        grad, *grads = self.kernel.backward(
            piece, tape, self.grad_reads.index_select(0, index), grad
        )
        for total, part in zip(self.grad_rows, grads, strict=False):
            total.index_copy_(0, index, part)
        for total, part in zip(self.grad_parameters, grads[len(self.rows) :], strict=True):
            total += part
        return grad
