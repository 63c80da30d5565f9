"""Mastery: the chance of a right first try at a new item of a skill, at a stated time.

The question comes no sooner than the next sitting, so an answer just seen gives no boost. Ability
is on one scale for every model: logit = 3 * ability - difficulty.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ktfast.arrays import ranges, slices
from ktfast.data.log import Log, shown_times
from ktfast.data.readers.live import spelt
from ktfast.data.vocabulary import Encoded
from ktfast.errors import KtfastError
from ktfast.inference import difficulty, walking
from ktfast.inference.moments import times_of, until
from ktfast.inference.progress import Progress
from ktfast.inference.trained import Trained
from ktfast.models import asking
from ktfast.models.base import Model
from ktfast.models.batch import Batch
from ktfast.models.state import State, select
from ktfast.nn import ABILITY_SCALE
from ktfast.ops.kernels.backends import cpu_kernels

MOST_ROWS = 50_000_000
MASTERED, FEWEST_ANSWERS = 0.8, 3  # a mastered skill has that chance or more, and those answers
PAIRS_AT_ONCE = 1 << 14


def positions_of(names: Sequence[str] | None, known: pd.Index, kind: str) -> NDArray:
    """Where the chosen ids are; None chooses all."""
    if names is None:
        return np.arange(len(known))
    wanted = pd.Index(
        [spelt(name) for name in ([names] if isinstance(names, str) else names)], dtype=str
    ).unique()
    found = known.get_indexer(wanted)
    if (found < 0).any() or not len(found):
        missing = (
            f"there is no {kind} {wanted[found < 0][0]!r}"
            if len(found)
            else f"no {kind} was chosen"
        )
        raise KtfastError(f"{missing}; some that exist are {known[:5].tolist()}")
    return found


def _asked_at(tracer: Trained, at: float, last_times: NDArray) -> NDArray | None:
    if "time" not in tracer.vocabulary.measures:
        return None
    return np.fmax(at, last_times + cpu_kernels.sitting_gap)


def _part(times: NDArray | None, some: Any) -> NDArray | None:
    return None if times is None else times[some]


def _probe(
    model: Model, state: State, positions: NDArray, skills: NDArray, times: NDArray | None
) -> NDArray:
    """`Model.probe`, a bounded number of (student, skill) pairs at a time."""
    logits = np.empty((len(positions), len(skills)), np.float32)
    pairs = asking.most_questions(model, state, PAIRS_AT_ONCE)
    for students in slices(len(positions), max(pairs // len(skills), 1)):
        own = {name: each[students] for name, each in state.items()}
        own, places = model.at_its_fullest(own, positions[students])
        for some in slices(len(skills), pairs):
            found = model.probe(own, places, skills[some], _part(times, students))
            logits[students, some] = found.cpu().numpy()
    return logits


def _after_each(
    model: Model, data: Encoded, window: int, skills: NDArray, times: NDArray | None, skipped: int
) -> NDArray:
    """`[answers, skills]`"""
    logits = np.full((len(data.correct), len(skills)), np.nan, np.float32)
    for group in walking.groups(model, data.lengths, 1):
        starts, everyone, state = data.offsets[group], np.arange(len(group)), None
        counts, lengths = np.full(len(group), skipped), data.lengths[group] - skipped
        if skipped:
            earlier = data.stretches(starts, counts)
            ((_, state),) = walking.last_states(model, earlier, everyone, window)
        rest, rows = data.stretches(starts + skipped, lengths), ranges(starts + skipped, lengths)
        steps = walking.walk(
            model, rest, everyone, window, 1, state, walking.in_window(counts, window)
        )
        for _, batch, _, after, _ in steps:
            answers, positions = rows[batch.rows], walking.in_window(batch.positions + 1, window)
            logits[answers] = _probe(model, after, positions, skills, _part(times, answers))
    return logits


def _after_all(
    model: Model, data: Encoded, window: int, skills: NDArray, times: NDArray | None
) -> NDArray:
    """`[students, skills]`"""
    logits = np.empty((len(data.lengths), len(skills)), np.float32)
    for group in walking.groups(model, data.lengths):
        for done, finished in walking.last_states(model, data, group, window):
            students = group[done]
            positions = walking.in_window(data.lengths[students], window)
            logits[students] = _probe(model, finished, positions, skills, _part(times, students))
    return logits


def _logits(
    tracer: Trained,
    data: Encoded,
    skills: NDArray,
    times: NDArray | None,
    after_each: bool,
    skipped: int,
) -> NDArray:
    """A state that has just restarted knows nothing, so the latest answers that fit stand in."""
    model, window = tracer.model, tracer.settings.window
    if after_each:
        logits = _after_each(model, data, window, skills, times, skipped)
    else:
        logits = _after_all(model, data, window, skills, times)
    shortest = min(filter(None, (window, model.window)), default=0)
    if shortest < 2:
        return logits
    answers, ends = data.lengths, data.offsets[1:]
    if after_each:
        answers, ends = ranges(np.ones_like(answers), answers), np.arange(len(data.correct)) + 1
    at = np.flatnonzero(walking.in_window(walking.in_window(answers, window), model.window) == 0)
    if len(at):
        latest = data.stretches(ends[at] - shortest + 1, np.full(len(at), shortest - 1))
        logits[at] = _after_all(model, latest, window, skills, _part(times, at))
    return logits


def _practice(
    data: Encoded, times: NDArray, skills: NDArray, after_each: bool
) -> tuple[NDArray, NDArray]:
    """`[moments, skills]`: the counts of answers, and the last times."""
    owners = np.arange(len(data.lengths)).repeat(data.lengths)
    sets = data.skill_sets.take(data.skill_set)
    column = pd.Index(skills).get_indexer(sets.members)
    rows = sets.owners[column >= 0]
    cells = (rows if after_each else owners[rows]), column[column >= 0]
    shape = len(owners if after_each else data.lengths), len(skills)
    answers, last_times = np.zeros(shape, np.int32), np.full(shape, np.nan)
    np.add.at(answers, cells, np.int32(1))
    np.fmax.at(last_times, cells, times[rows])
    if after_each:
        answers = pd.DataFrame(answers).groupby(owners).cumsum().to_numpy()
        last_times = pd.DataFrame(last_times).groupby(owners).ffill().to_numpy(copy=True)
    return answers, last_times


def _columns(
    tracer: Trained, skills: NDArray, logits: NDArray, answers: NDArray, last_times: NDArray
) -> dict[str, Any]:
    """From `[moments, skills]`."""
    codes = np.tile(np.arange(len(skills), dtype=np.int32), len(logits))
    probability = walking.chances(torch.from_numpy(logits)).ravel()
    return {
        "skill": pd.Categorical.from_codes(codes, tracer.vocabulary.skills[skills - 1]),
        "ability": ((logits + difficulty.of_skills(tracer.model, skills)) / ABILITY_SCALE).ravel(),
        "probability": probability,
        "answers": answers.ravel().astype(np.int32, copy=False),
        "last_time": last_times.ravel(),
        "mastered": (probability >= MASTERED) & (answers.ravel() >= FEWEST_ANSWERS),
    }


def mastery(
    tracer: Trained,
    log: Log,
    after_each: bool = False,
    students: Sequence[str] | None = None,
    skills: Sequence[str] | None = None,
    at: Any = None,
    skipped: int = 0,
) -> pd.DataFrame:
    """By student and then by skill, each in the order given.

    With `after_each`, the first `skipped` answers of each student, who must have more, get NaN.
    """
    numbers = positions_of(skills, tracer.vocabulary.skills, "skill") + 1
    everyone, (log, moment) = log.students, until(tracer, log, at)
    if students is not None:
        given = log.students.get_indexer(everyone[positions_of(students, everyone, "student")])
        if (given < 0).all():
            raise KtfastError(f"no answer had been given by {at!r} by those students")
        log = log.take(given[given >= 0])
    moments = len(log) if after_each else len(log.students)
    if moments * len(numbers) > MOST_ROWS:
        raise KtfastError(
            f"mastery would have {moments * len(numbers):,} rows, and the limit is {MOST_ROWS:,}; "
            "choose some students or skills"
        )
    data, times = tracer.vocabulary.encode(log), times_of(log)
    if after_each:
        asked = _asked_at(tracer, np.nan, times)
    else:
        asked = _asked_at(tracer, moment, times[log.offsets[1:] - 1])
    logits = _logits(tracer, data, numbers, asked, after_each, skipped)
    answers, last_times = _practice(data, times, numbers, after_each)

    owners = np.arange(len(log.students), dtype=np.int32).repeat(log.lengths if after_each else 1)
    columns = {"student": pd.Categorical.from_codes(owners.repeat(len(numbers)), log.students)}
    if after_each:
        columns["answer"] = (np.arange(1, moments + 1) - log.offsets[owners]).repeat(len(numbers))
    columns |= _columns(tracer, numbers, logits, answers, shown_times(last_times, log.reading))
    return pd.DataFrame(columns, copy=False)


def of_student(tracer: Trained, progress: Progress, at: float) -> pd.DataFrame:
    """`at` is NaN for the time of their latest answer."""
    skills = np.arange(1, len(tracer.vocabulary.skills) + 1)
    position = np.array([walking.in_window(progress.answers, tracer.settings.window)])
    asked = _asked_at(tracer, at, np.array([progress.last_time]))
    logits = _probe(tracer.model, progress.state, position, skills, asked)
    answers, last_times = progress.on_skills(skills)
    shown = shown_times(last_times, tracer.record["reading"])
    return pd.DataFrame(_columns(tracer, skills, logits, answers, shown))


def to_practise(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of mastery, as `Student.recommend` chooses and orders them."""
    rows = rows[~rows["mastered"]]
    is_new, chance = rows["answers"].to_numpy() == 0, rows["probability"].to_numpy()
    return rows.iloc[np.lexsort([np.where(is_new, -chance, chance), is_new])]


def trace(tracer: Trained, log: Log) -> Iterator[tuple[Batch, State]]:
    """Steps through the log one answer at a time, giving each batch and the state before it."""
    model, data = tracer.model, tracer.vocabulary.encode(log)
    for group in walking.groups(model, data.lengths, 1):
        before = model.new_students(len(group))
        for _, batch, _, state, done in walking.walk(model, data, group, tracer.settings.window, 1):
            yield batch, before
            before = select(state, np.flatnonzero(~done))
