"""Keeps the rows that have no outcome, as questions, without changing how the answers are read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ktfast.data.log import NO_OUTCOME
from ktfast.data.readers import bundling, clocks, merging
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.rows import Rows, stacked


def drop_unwanted(rows: Rows) -> None:
    """A row without an outcome stays only if questions are wanted, and it asks about something."""
    unwanted = rows.columns["correct"] == NO_OUTCOME
    if rows.reading.keeps_questions:
        for role in rows.columns.keys() & {"item", "skill"}:
            unwanted &= rows.columns[role].codes < 0
    rows.drop({"have no outcome": unwanted})


def merge_apart(rows: Rows, merge_answers: Callable[[Rows, clocks.Clock], None]) -> None:
    """Merges the answers as if there were no questions, and then the questions in the same way.

    An answer is `together` with the answer before it, and a question with whatever row is before.
    """
    is_question = rows.columns["correct"] == NO_OUTCOME
    rows.columns["place"] = np.arange(len(rows))
    asked = replace(rows, columns=dict(rows.columns), notes=[], merged=0, dropped=0)
    asked.select(is_question)
    rows.select(~is_question)
    clock = clocks.resolution(rows if len(rows) else asked)
    if len(rows):
        merge_answers(rows, clock)
    together = rows.columns.pop("together", np.zeros(len(rows), bool))

    asked.reading = _reading_for_questions(rows)
    asked.columns["correct"] = np.zeros(len(asked), np.int8)  # alike, so that no check objects
    merging.merge(asked, clock)
    asked.columns["correct"][:] = NO_OUTCOME

    rows.columns.update(stacked([rows, asked]))
    rows.select(rows.columns.pop("place").argsort())
    rows.notes += asked.notes
    rows.merged += asked.merged
    rows.dropped += asked.dropped
    joins = bundling.joins(rows, clock)
    joins[rows.columns["correct"] != NO_OUTCOME] = together
    if joins.any():
        rows.columns["together"] = joins


def _reading_for_questions(rows: Rows) -> Reading:
    """Without items, several skills asked at one time are several questions, unless answers have
    shown otherwise: no outcomes could show that merging them was wrong."""
    saved = rows.reading.result()
    if "item" not in rows.columns:
        saved["assumed"] = {"skill_rows": "separate", "duplicates": "keep"} | saved["assumed"]
    return Reading(rows.reading.options, saved)
