"""Registers a recurrence with `torch.library`, as three ops with their fake forms and autograd.

`ktfast::NAME` is differentiable and also returns the tape, whose unused entries are unspecified.
`ktfast::NAME_inference` saves nothing. `ktfast::NAME_backward` is the first one's derivative.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ktfast.ops import derivatives
from ktfast.ops.kernels import first_use
from ktfast.ops.kernels.kernel import Buffer, Call, Kernel
from ktfast.ops.kernels.replay import Replay

Tensors = tuple[Tensor, ...]
LIBRARY = torch.library.Library("ktfast", "DEF")


class Scan(NamedTuple):
    kernel: Kernel
    inference: Any
    differentiable: Any  # takes a budget in bytes first


def define(
    name: str,
    arguments: Sequence[str],
    outputs: int,
    real: Callable[..., Any],
    fake: Callable[..., Any],
) -> Any:
    schema = f"{name}({', '.join(arguments)}) -> ({', '.join(['Tensor'] * outputs)})"
    LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for key in "CPU", "CUDA":
        LIBRARY.impl(name, real, key)
    torch.library.register_fake(f"ktfast::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.ktfast, name).default


def register(kernel: Kernel) -> Scan:
    tapes, tensors = kernel.tape_count, kernel.tensor_count

    def students(lengths: Tensor | None, weights: Tensor) -> int:
        return (weights if lengths is None else lengths).shape[0]

    def tape_within(
        budget: int, state: Tensor, lengths: Tensor | None, inputs: Sequence[Any]
    ) -> list[Buffer]:
        """Empty when the tape would exceed the budget."""
        length = math.prod(inputs[0].shape[:-1])
        sizes = state, length, students(lengths, inputs[0]), inputs[tensors:]
        return kernel.tape(*sizes) if kernel.tape_bytes(*sizes) <= budget else []

    def blank(tape: list[Buffer], state: Tensor) -> list[Tensor]:
        parts = tape or [Buffer((0,))] * tapes
        return [state.new_empty(shape, dtype=dtype) for shape, dtype in parts]

    def checked(state: Tensor, lengths: Tensor | None, inputs: Sequence[Any]) -> tuple[Call, bool]:
        """The call to make, and whether it is the one asked for.

        A compiled graph has fixed the tape's form by the time that the tensor cores fail their
        check. So float32 then leaves that tape blank, and its backward replays.
        """
        call = Call(kernel, state, lengths, inputs)
        if call.backend.is_cpu or first_use.scan_passes(kernel, call):
            return call, True
        return checked(state, lengths, kernel.in_float32(inputs))[0], False

    def infer(state: Tensor, lengths: Tensor | None, *inputs: Any) -> Tensors:
        return kernel.forward(checked(state, lengths, inputs)[0], record=False)

    def fake_infer(state: Tensor, lengths: Tensor | None, *inputs: Any) -> Tensors:
        shape = kernel.state_shape(state, students(lengths, inputs[0]))
        return state.new_empty(inputs[1].shape), state.new_empty(shape)

    def forward(budget: int, state: Tensor, lengths: Tensor | None, *inputs: Any) -> Tensors:
        call, as_asked = checked(state, lengths, inputs)
        tape = tape_within(budget, state, lengths, inputs)
        if tape and as_asked:
            return kernel.forward(call, record=True)
        return *kernel.forward(call, record=False), *blank(tape, state)

    def fake_forward(budget: int, state: Tensor, lengths: Tensor | None, *inputs: Any) -> Tensors:
        tape = tape_within(budget, state, lengths, inputs)
        return *fake_infer(state, lengths, *inputs), *blank(tape, state)

    def backward(grad_reads: Tensor, grad_state: Tensor, *others: Any) -> Tensors:
        tape, (budget, state, lengths, *inputs) = others[:tapes], others[tapes:]
        call, as_asked = checked(state, lengths, inputs)
        grad_reads, grad_state = grad_reads.contiguous(), grad_state.contiguous()
        if tape[0].ndim > 1 and as_asked:
            grad_state, *grads = kernel.backward(call, tape, grad_reads, grad_state)
        else:
            grad_state, *grads = Replay(kernel, call, budget, grad_reads).backward(grad_state)
        return grad_state.sum(0) if call.shared else grad_state, *grads

    def fake_backward(grad_reads: Tensor, grad_state: Tensor, *others: Any) -> Tensors:
        _, state, _, *inputs = others[tapes:]
        return tuple(tensor.new_empty(tensor.shape) for tensor in (state, *inputs[:tensors]))

    def save(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        ctx.budget, ctx.settings = inputs[0], inputs[3 + tensors :]
        ctx.save_for_backward(*output[2:], *inputs[1 : 3 + tensors])
        ctx.mark_non_differentiable(*output[2:])
        ctx.set_materialize_grads(False)  # or autograd would fill a gradient as large as the tape

    def differentiate(
        ctx: Any, grad_reads: Tensor | None, grad_state: Tensor | None, *_: None
    ) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        state, lengths, weights, values = saved[tapes : tapes + 4]
        if grad_reads is None:
            grad_reads = torch.zeros_like(values)
        if grad_state is None:
            grad_state = state.new_zeros(kernel.state_shape(state, students(lengths, weights)))
        if derivatives.backward_is_differentiated():
            grad_state, *grads = derivatives.backward_of(
                lambda state, *inputs: kernel.reference(state, lengths, *inputs, *ctx.settings),
                (state, *saved[tapes + 2 :]),
                (grad_reads, grad_state),
            )
        else:
            grad_state, *grads = backward_op(
                grad_reads, grad_state, *saved[:tapes], ctx.budget, *saved[tapes:], *ctx.settings
            )
        return None, grad_state, None, *grads, *[None] * len(ctx.settings)

    named = [f"Tensor {name}" for name in (*kernel.rows, *kernel.parameters)]
    arguments = ["Tensor state", "Tensor? lengths", *named, *kernel.settings]
    budgeted = ["SymInt budget", *arguments]
    incoming = [
        "Tensor grad_reads",
        "Tensor grad_state",
        *(f"Tensor tape{i}" for i in range(tapes)),
    ]
    inference_op = define(f"{kernel.name}_inference", arguments, 2, infer, fake_infer)
    forward_op = define(kernel.name, budgeted, 2 + tapes, forward, fake_forward)
    backward_op = define(
        f"{kernel.name}_backward", [*incoming, *budgeted], 1 + tensors, backward, fake_backward
    )
    torch.library.register_autograd(forward_op, differentiate, setup_context=save, lib=LIBRARY)
    return Scan(kernel, inference_op, forward_op)
