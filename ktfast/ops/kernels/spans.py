"""Tells a kernel which rows are whose. csrc/kernels.h defines `Problem`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ktfast.ops import checks
from ktfast.ops.kernels.backends import Backend


class Spans:
    """For rows whose `leading` sizes are `[B, T]` or `[L]`. It must outlive the launch."""

    def __init__(
        self, op: str, backend: Backend, leading: Sequence[int], lengths: Tensor | None
    ) -> None:
        self.backend, self.rows = backend, math.prod(leading)
        self.students = leading[0] if lengths is None else lengths.shape[0]
        self.starts = self.lengths = None
        known = [] if lengths is None else checks.length_values(op, lengths, leading)
        # Students who have an equal share of the rows each need neither starts nor lengths.
        if lengths is not None and set(known) != {self.rows // max(self.students, 1)}:
            device = backend.device
            self.lengths = lengths.to(device, torch.int64, non_blocking=device.type != "cpu")
            self.lengths = self.lengths.contiguous()
            if len(leading) == 1:
                self.lengths = self.lengths.clamp(0, self.rows)
                self.starts = self.lengths.cumsum(0) - self.lengths

    def problem(self, slots: int, dim: int, shared_state: bool = False) -> tuple[int, ...]:
        starts = self.backend.address(self.starts, (self.students,), torch.int64)
        lengths = self.backend.address(self.lengths, (self.students,), torch.int64)
        return self.students, self.rows, slots, dim, starts, lengths, shared_state
