"""Predicts a log in which some rows are questions: they have no outcome, and change no state."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.arrays import ranges, run_heads, run_starts
from ktfast.data.history import Scored
from ktfast.data.log import NO_OUTCOME, Log
from ktfast.data.vocabulary import Bundles, Encoded, Vocabulary
from ktfast.inference import walking
from ktfast.models import asking
from ktfast.models.base import Model
from ktfast.models.state import State, joined, select
from ktfast.ops import precision


def predict(
    model: Model, vocabulary: Vocabulary, window: int, log: Log, whole: Scored
) -> NDArray[np.float32]:
    """The probability of each row of `log`, which is the part of `whole` that counts."""
    answered = whole.log.correct != NO_OUTCOME
    before = np.append(0, answered.cumsum())  # answers, before each row and in all
    answers = _answers(vocabulary.encode(whole.log), answered, before)
    probability = np.empty(len(answered), np.float32)
    if whole.of(answered).any():
        active = replace(answers, offsets=np.unique(answers.offsets))
        probability[answered] = walking.predict(model, active, window)

    asked = np.flatnonzero(~answered)
    students = whole.log.offsets.searchsorted(asked, "right") - 1
    seen = _answers_seen(whole.log, answered, before)[asked] - answers.offsets[students]
    # Numbered apart from the history, a feature that only the questions lack counts as typical.
    own = vocabulary.encode(replace(log, correct=log.correct.clip(0)))
    rows = np.flatnonzero(log.correct == NO_OUTCOME)
    probability[asked] = _ask(model, window, answers, own, rows, students, seen)
    return whole.of(probability)


def _answers(data: Encoded, answered: NDArray, before: NDArray) -> Encoded:
    """Without the questions, which may leave a student with no rows."""
    rows = np.flatnonzero(answered)
    return replace(
        data.stretches(rows, np.ones_like(rows)),
        offsets=before[data.offsets],
        bundles=data.bundles and Bundles(data.bundles.together[rows]),
    )


def _answers_seen(log: Log, answered: NDArray, before: NDArray) -> NDArray:
    """How many of the log's answers precede each row, or else the bundle that it is in."""
    if log.together is None:
        return before[:-1]
    seen = before[:-1].copy()
    seen[answered] = run_heads(~log.together[answered])
    return seen[run_heads(answered | ~log.together)]


@torch.no_grad()
def _ask(
    model: Model,
    window: int,
    answers: Encoded,
    questions: Encoded,
    rows: NDArray,
    students: NDArray,
    seen: NDArray,
) -> NDArray[np.float32]:
    """Puts each of `rows` to one of `students`, after that many of their answers.

    Students walk together from each stop to their next, so no answer is run twice.
    """
    order = np.lexsort([seen, students])
    firsts = np.flatnonzero(run_starts(students[order], seen[order]))
    sizes = np.diff(firsts, append=len(order))  # questions, at each stop
    owners, places = students[order[firsts]], seen[order[firsts]]
    openings = np.flatnonzero(run_starts(owners))  # each student's first stop
    closings = np.append(openings[1:], len(owners)) - 1
    walked = np.where(run_starts(owners), 0, np.roll(places, 1))  # before each stop

    probability = np.empty(len(rows), np.float32)
    for group in walking.groups(model, places[closings].clip(1)):
        stops, lasts, state = openings[group], closings[group], model.new_students(len(group))
        while len(stops):
            starts, counts = answers.offsets[owners[stops]], places[stops] - walked[stops]
            state = _advanced(model, window, answers, state, starts, walked[stops], counts)
            some = order[ranges(firsts[stops], sizes[stops])]
            askers = np.arange(len(stops)).repeat(sizes[stops])
            positions = walking.in_window(places[stops], window)
            with precision.float32(model.device):
                logits = asking.logits(model, questions, rows[some], state, askers, positions)
            probability[some] = walking.chances(logits)
            going = np.flatnonzero(stops < lasts)
            stops, lasts, state = stops[going] + 1, lasts[going], select(state, going)
    return probability


def _advanced(
    model: Model,
    window: int,
    answers: Encoded,
    state: State,
    starts: NDArray,
    seen: NDArray,
    counts: NDArray,
) -> State:
    """After `counts` more answers, which may be none, of histories that begin at `starts`."""
    moving, still = np.flatnonzero(counts), np.flatnonzero(counts == 0)
    if len(moving) == 0:
        return state
    parts, students = [select(state, still)], [still]
    for done, after in walking.last_states(
        model,
        answers.stretches((starts + seen)[moving], counts[moving]),
        np.arange(len(moving)),
        window,
        state=select(state, moving),
        before=walking.in_window(seen[moving], window),
    ):
        parts.append(after)
        students.append(moving[done])
    return select(joined(parts), np.concatenate(students).argsort())
