"""Before a GPU first runs a kernel at some size, a small problem is compared with the reference.

The ops call this as they run, so it takes no part in tracing. It skips a graph's capture, where
nothing runs.
"""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ktfast.ops import derivatives
from ktfast.ops.accuracy import HALF_TOLERANCE, TOLERANCE, relative_error
from ktfast.ops.kernels.backends import Backend
from ktfast.ops.kernels.kernel import Call, Kernel

MARGIN = 20  # over the stated accuracy: this looks for faults, and must raise no false alarm
LENGTHS = {"memory_scan": (19, 0, 2), "hyper_scan": (3, 0, 1)}  # the first passes a checkpoint

without_tensor_cores = False  # once they have failed
_passed: set[tuple[Any, ...]] = set()
_one_at_a_time = threading.Lock()


def passes(
    backend: Backend,
    op: str,
    sizes: tuple[int, ...],
    largest_error: Callable[[], float],
    half: bool = False,
) -> bool:
    """False if the call needs tensor cores and they have failed. Any other failure raises."""
    global without_tensor_cores
    path = backend, op, sizes, half
    with _one_at_a_time:
        if path in _passed:
            return True
        if half and without_tensor_cores:
            return False
        if backend.is_capturing():
            return True
        fault = _fault(largest_error, MARGIN * (HALF_TOLERANCE if half else TOLERANCE))
        if fault is None:
            _passed.add(path)
            return True
        what = f"{op} at {' x '.join(map(str, sizes[-2:]))} on {backend.device}"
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


def _fault(largest_error: Callable[[], float], limit: float) -> str | None:
    # A new thread has none of the caller's modes: autocast, no_grad, a default device and so on.
    with ThreadPoolExecutor(1) as thread:
        try:
            error = thread.submit(largest_error).result()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as failure:
            return str(failure).splitlines()[0]
    return None if error <= limit else f"it is off by {error:.1e} from the reference"


def normals() -> Callable[..., Tensor]:
    """Draws float64 tensors of a shape, and leaves PyTorch's own generator alone."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


def on_device(device: torch.device, each: Any) -> Any:
    """An argument of the reference, as a kernel takes it."""
    if not isinstance(each, Tensor):
        return each
    return each.to(device, torch.float32 if each.is_floating_point() else each.dtype)


def scan_passes(kernel: Kernel, call: Call) -> bool:
    half = kernel.on_tensor_cores(call.state, call.settings)
    largest_error = partial(_largest_scan_error, kernel, call)
    return passes(call.backend, kernel.name, call.state_shape[1:], largest_error, half)


def _largest_scan_error(kernel: Kernel, call: Call) -> float:
    normal, moved = normals(), partial(on_device, call.backend.device)
    lengths = torch.tensor(LENGTHS[kernel.name], device="cpu")
    state = normal(len(lengths), *call.state_shape[1:])
    inputs = kernel.sample(call, normal, int(lengths.sum()))
    tensors, settings = inputs[: kernel.tensor_count], inputs[kernel.tensor_count :]

    def reference(state: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        return kernel.reference(state, lengths, *tensors, *settings)

    outputs = reference(state, *tensors)
    seeds = tuple(normal(*each.shape) for each in outputs)
    expected = *outputs, *derivatives.backward_of(reference, (state, *tensors), seeds)

    small = Call(kernel, moved(state), lengths, [*map(moved, inputs)])
    reads, last, *tape = kernel.forward(small, record=True)
    got = reads, last, *kernel.backward(small, tape, *map(moved, seeds))
    return max(map(relative_error, got, expected))
