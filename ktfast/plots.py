"""Plots of a trained model, as in the report. Each function returns a matplotlib figure."""

from ktfast.inference.plots import (
    calibration,
    class_mastery,
    hardest,
    latent_abilities,
    learning_curves,
    roc,
    student_abilities,
    student_progress,
)

__all__ = [
    "calibration",
    "class_mastery",
    "hardest",
    "latent_abilities",
    "learning_curves",
    "roc",
    "student_abilities",
    "student_progress",
]
