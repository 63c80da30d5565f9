"""One HTML page for a teacher, which needs no other file and no network."""

from ktfast.inference.report.page import write

__all__ = ["write"]
