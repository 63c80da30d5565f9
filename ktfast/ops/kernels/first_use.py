"""Before a GPU first runs a kernel at some size, a small problem is compared with the reference.

The ops call this as they run, so it takes no part in tracing. It skips a graph's capture, where
nothing runs.
"""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from ktfast.ops import derivatives
from ktfast.ops.accuracy import HALF_TOLERANCE, TOLERANCE, relative_error
from ktfast.ops.kernels.kernel import Call, Kernel

MARGIN = 20  # over the stated accuracy: this looks for faults, and must raise no false alarm
LENGTHS = {"memory_scan": (19, 0, 2), "hyper_scan": (3, 0, 1)}  # the first passes a checkpoint

without_tensor_cores = False  # once they have failed
_passed: set[tuple[Any, ...]] = set()
_one_at_a_time = threading.Lock()


def passes(kernel: Kernel, call: Call) -> bool:
    """False if the call needs tensor cores and they have failed. Any other failure raises."""
    global without_tensor_cores
    backend = call.backend
    half = kernel.on_tensor_cores(call.state, call.settings)
    path = backend, kernel.name, call.state_shape[1:], half
    with _one_at_a_time:
        if path in _passed:
            return True
        if half and without_tensor_cores:
            return False
        if backend.is_capturing():
            return True
        fault = _fault(kernel, call, MARGIN * (HALF_TOLERANCE if half else TOLERANCE))
        if fault is None:
            _passed.add(path)
            return True
        what = f"{kernel.name} at {call.slots} x {call.dim} on {backend.device}"
        if not half:
            raise RuntimeError(
                f"ktfast cannot run {what}: {fault}. Run `pip install .` again on this machine, "
                "which builds for its driver and GPUs, or use the CPU"
            )
        without_tensor_cores = True
    warnings.warn(
        f"ktfast is using float32, as its tensor cores failed their check in {what}: {fault}. "
        "Please report the output of `ktfast info --check`.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def _fault(kernel: Kernel, call: Call, limit: float) -> str | None:
    # A new thread has none of the caller's modes: autocast, no_grad, a default device and so on.
    with ThreadPoolExecutor(1) as thread:
        try:
            error = thread.submit(_largest_error, kernel, call).result()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as failure:
            return str(failure).splitlines()[0]
    return None if error <= limit else f"it is off by {error:.1e} from the reference"


def _largest_error(kernel: Kernel, call: Call) -> float:
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

    def on_device(each: Any) -> Any:
        return each.to(call.backend.device, torch.float32) if isinstance(each, Tensor) else each

    lengths = torch.tensor(LENGTHS[kernel.name], device="cpu")
    state = normal(len(lengths), *call.state_shape[1:])
    inputs = kernel.sample(call, normal, int(lengths.sum()))
    tensors, settings = inputs[: kernel.tensor_count], inputs[kernel.tensor_count :]

    def reference(state: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        return kernel.reference(state, lengths, *tensors, *settings)

    outputs = reference(state, *tensors)
    seeds = tuple(normal(*each.shape) for each in outputs)
    expected = *outputs, *derivatives.backward_of(reference, (state, *tensors), seeds)

    small = Call(kernel, on_device(state), lengths, [*map(on_device, inputs)])
    reads, last, *tape = kernel.forward(small, record=True)
    got = reads, last, *kernel.backward(small, tape, *map(on_device, seeds))
    return max(map(relative_error, got, expected))
