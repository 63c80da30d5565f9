"""Predicts and updates many live students in one call."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import slices
from ktfast.data import overlap
from ktfast.data.log import Log
from ktfast.data.readers.live import spelt
from ktfast.data.vocabulary import Encoded
from ktfast.errors import KtfastError
from ktfast.inference import moments, walking
from ktfast.inference.live_input import Features, Questions, one_each
from ktfast.inference.progress import Progress
from ktfast.inference.serving import Server
from ktfast.inference.students import Student, out_of_order
from ktfast.models import asking
from ktfast.models.state import State, joined, most_students, single
from ktfast.ops.kernels.backends import cpu_kernels

MARK_SIZE, MARKS_KEPT = 8, 32
ROWS_AT_ONCE = 4096


def _check(tracer: Server, students: Collection[Student]) -> None:
    if kinds := [kind for kind in {*map(type, students)} if not issubclass(kind, Student)]:
        raise KtfastError(f"students must be Student objects; got a {kinds[0].__name__}")
    others = {each.tracer for each in students} - {tracer}
    if any(each.fingerprint != tracer.fingerprint for each in others):
        raise KtfastError("a student's state belongs to another model")


def by_id(tracer: Server, students: Mapping[str, Student]) -> dict[str, Student]:
    """With the ids as a log spells them."""
    _check(tracer, students.values())
    found = {spelt(name): each for name, each in students.items()}
    if len(found) < len(students):
        ids = pd.Index([*map(spelt, students)])
        raise KtfastError(
            f"two students have the id {ids[ids.duplicated()][0]!r}, as a log spells it"
        )
    return found


def _positions(tracer: Server, students: Sequence[Progress]) -> NDArray:
    answers = np.array([each.answers for each in students], np.int64)
    return walking.in_window(answers, tracer.settings.window)


def _states_after(tracer: Server, students: list[Progress], data: Encoded) -> list[State]:
    model, window, finished = tracer.model, tracer.settings.window, []
    for group in walking.groups(model, data.lengths, rows=ROWS_AT_ONCE):
        members = [students[index] for index in group.tolist()]
        start, before = joined([each.state for each in members]), _positions(tracer, members)
        for done, state in walking.last_states(model, data, group, window, start, before):
            finished.append((group[done], state))
    # Made between the batches, small tensors would keep the large ones' memory from being reused.
    states: dict[int, State] = {}
    while finished:
        indices, state = finished.pop()
        states |= {index: single(state, row) for row, index in enumerate(indices.tolist())}
    return [states[index] for index in range(len(students))]


def _after(
    tracer: Server, students: list[Progress], data: Encoded, times: NDArray, unseen: NDArray
) -> list[Progress]:
    """Each student after their history in `data`. `times` and `unseen` are of its answers."""
    sets, starts = data.skill_sets.take(data.skill_set), data.offsets[:-1]
    owners = np.arange(len(students)).repeat(data.lengths)[sets.owners]
    practised = cpu_kernels.note_practice(
        [each.practised for each in students], owners, sets.members, times[sets.owners]
    )
    answers = data.lengths + [each.answers for each in students]
    unseen = np.add.reduceat(unseen, starts, dtype=np.int64) + [each.unseen for each in students]
    last_times = np.fmax(np.fmax.reduceat(times, starts), [each.last_time for each in students])
    del sets, owners
    counts = answers.tolist(), unseen.tolist(), last_times.tolist()
    applied = [each.applied for each in students]
    return [*map(Progress, _states_after(tracer, students, data), *counts, practised, applied)]


def _refuse_older(
    tracer: Server, students: list[Progress], times: NDArray, offsets: NDArray, names: Sequence[Any]
) -> None:
    first_times = np.fmin.reduceat(times, offsets[:-1])
    for index in np.flatnonzero(first_times < [each.last_time for each in students]).tolist():
        what = f"an answer of student {names[index]!r}"
        raise out_of_order(what, first_times[index], students[index], tracer)


def _marks(log: Log, data: Encoded, times: NDArray) -> list[bytes]:
    """What shows, for each student, that these answers were taken in before.

    Without a clock a student may well give the same answers again, so it takes the whole log. The
    student's ending goes before that, for a later log that holds only part of this one.
    """
    if np.isnan(times).all():
        whole = bytes.fromhex(log.digest)[:MARK_SIZE]
        return [
            each.to_bytes(MARK_SIZE, "little") + whole for each in overlap.endings(log).tolist()
        ]
    skills = np.add.reduceat(data.skill_sets.members**2, data.skill_sets.starts)[data.skill_set]
    answers = np.column_stack([np.nan_to_num(times), data.item, skills, data.correct])
    return [
        blake2b(each.data, digest_size=MARK_SIZE).digest()
        for each in np.split(answers, log.offsets[1:-1])
    ]


def _refuse_repeats(log: Log, students: list[Progress], marks: list[bytes], timed: bool) -> None:
    repeats = np.array(
        [mark[-MARK_SIZE:] in each.applied for each, mark in zip(students, marks, strict=True)]
    )
    if not timed:
        endings = [int.from_bytes(each.applied[:MARK_SIZE], "little") for each in students]
        repeats |= overlap.repeating(log, np.array(endings, np.uint64))
    if repeats.any():
        raise KtfastError(
            f"student {log.students[repeats.argmax()]!r} has already taken in answers of this log, "
            "and would have them twice; leave those out, or if the same answers really came again, "
            "give them to update_each"
        )


def advanced(tracer: Server, log: Log, students: Mapping[str, Student]) -> dict[str, Student]:
    everyone = {name: each.progress for name, each in by_id(tracer, students).items()}
    names = log.students.tolist()
    new = Progress(tracer.model.initial_state())
    before = [everyone.get(name, new) for name in names]
    data, times = tracer.vocabulary.encode(log), moments.times_of(log)
    marks = _marks(log, data, times)
    _refuse_repeats(log, before, marks, not np.isnan(times).all())
    _refuse_older(tracer, before, times, log.offsets, names)
    after = _after(tracer, before, data, times, np.logical_or(*tracer.vocabulary.unseen(log)))
    for name, each, mark in zip(names, after, marks, strict=True):
        everyone[name] = each._replace(applied=(mark + each.applied)[: len(mark) * MARKS_KEPT])
    return {name: Student(tracer, each) for name, each in everyone.items()}


def _questions(tracer: Server, count: int, items: Any, skills: Any) -> Questions:
    ids = one_each("items", items, count), one_each("skills", skills, count)
    return tracer.questions.many(*ids, "questions")


def predict_each(
    tracer: Server,
    students: list[Student],
    items: Any,
    skills: Any,
    time: Any,
    features: Features | None,
) -> NDArray[np.float32]:
    _check(tracer, students)
    model, everyone = tracer.model, [each.progress for each in students]
    data, _ = _questions(tracer, len(students), items, skills)
    data, _ = tracer.questions.measured(data, {"time": time}, features, False)
    rows, chances = np.arange(len(students)), np.empty(len(students), np.float32)
    for some in slices(len(students), min(most_students(model.initial_state()), asking.AT_ONCE)):
        members = everyone[some]
        state, positions = joined([each.state for each in members]), _positions(tracer, members)
        logits = asking.logits(model, data, rows[some], state, rows[: len(members)], positions)
        chances[some] = walking.chances(logits)
    return chances


def update_each(
    tracer: Server,
    students: list[Student],
    items: Any,
    skills: Any,
    correct: Any,
    measures: Features,
    features: Features | None,
) -> None:
    _check(tracer, students)
    if not students:
        return
    data, unseen = _questions(tracer, len(students), items, skills)
    data, times = tracer.questions.measured(data, measures, features, True)
    outcomes = [*map(tracer.live_reader.outcome, one_each("correct", correct, len(students)))]
    data = replace(data, correct=np.array(outcomes, np.int8))

    # Every caller takes locks in the order of the students' addresses, so none waits for ever.
    _, firsts, owners = np.unique([*map(id, students)], return_index=True, return_inverse=True)
    order, offsets = owners.argsort(kind="stable"), np.append(0, np.bincount(owners).cumsum())
    data, times = replace(data.stretches(order, np.ones_like(order)), offsets=offsets), times[order]
    if (pd.Series(times).groupby(owners[order]).cummax() > times).any():
        raise KtfastError("a student who is listed several times must have their answers in order")
    distinct = [students[index] for index in firsts.tolist()]
    with ExitStack() as held:
        for each in distinct:
            held.enter_context(each.lock)
        before = [each.progress for each in distinct]
        _refuse_older(tracer, before, times, offsets, firsts.tolist())
        after = _after(tracer, before, data, times, np.array([*map(bool, unseen)])[order])
        for each, progress in zip(distinct, after, strict=True):
            each.progress = progress
