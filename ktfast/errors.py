"""How ktfast tells the user that something is wrong, or worth knowing."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class KtfastError(ValueError):
    """Something the user can put right. The command line prints it without a traceback."""


class KtfastWarning(UserWarning):
    """A note on what was merged, dropped or assumed. The command line prints its text alone."""


def warn(text: str) -> None:
    """Points at the line that called into ktfast."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, KtfastWarning, stacklevel=level)
