"""The memory recurrences and AKT's attention, as autograd ops. docs/layers.md describes them."""

from ktfast.ops import reference
from ktfast.ops.attention import monotonic_attention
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
    "monotonic_attention",
    "reference",
    "set_tape_budget",
    "tensor_cores",
]
