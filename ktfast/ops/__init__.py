"""The two memory recurrences as autograd ops. docs/layers.md describes them."""

from ktfast.ops import reference
from ktfast.ops.precision import tensor_cores
from ktfast.ops.reference import HyperParameters
from ktfast.ops.scans import (
    hyper_scan,
    hyper_scan_packed,
    memory_scan,
    memory_scan_packed,
    set_tape_budget,
)

__all__ = [
    "HyperParameters",
    "hyper_scan",
    "hyper_scan_packed",
    "memory_scan",
    "memory_scan_packed",
    "reference",
    "set_tape_budget",
    "tensor_cores",
]
