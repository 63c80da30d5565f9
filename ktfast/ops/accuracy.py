"""How close the kernels stay to the float64 reference, and how that is measured."""

from torch import Tensor

TOLERANCE, HALF_TOLERANCE = 1e-4, 3e-3  # in float32, and on tensor cores


def relative_error(got: Tensor, expected: Tensor) -> float:
    """Norm-relative; infinite for a NaN or a wrong shape."""
    if got.shape != expected.shape or not got.isfinite().all() or not expected.isfinite().all():
        return float("inf")
    expected = expected.detach().cpu().double()
    return float((got.detach().cpu().double() - expected).norm() / expected.norm().clamp(min=1e-30))
