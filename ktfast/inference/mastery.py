"""Abilities and difficulties, on one scale for every model: logit = 3 * ability - difficulty."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ktfast.arrays import ranges
from ktfast.data.log import Log
from ktfast.data.readers.live import spelt
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.errors import KtfastError
from ktfast.inference import walking
from ktfast.inference.trained import Trained
from ktfast.models.base import Model
from ktfast.models.batch import Batch, single_answers
from ktfast.models.state import State, most_students, select
from ktfast.nn import ABILITY_SCALE

MOST_ROWS = 50_000_000


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))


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


def _difficulties(
    model: Model,
    item: NDArray,
    skill_set: NDArray,
    skill_sets: SkillSets,
    measures: dict[str, NDArray],
) -> NDArray:
    parts = []
    for some in slices(len(item), most_students(model.initial_state())):
        questions = single_answers(
            item[some],
            skill_set[some],
            skill_sets,
            model.device,
            measures={name: each[some] for name, each in measures.items()},
            coding=model.feature_coding,
        )
        parts.append(model.difficulty(questions))
    return torch.cat(parts).cpu().numpy()


def difficulty(tracer: Trained) -> pd.DataFrame:
    vocabulary = tracer.vocabulary
    skills, items = vocabulary.skills, vocabulary.items
    codes, cells = pd.factorize(skills.append(vocabulary.item_skills))
    item = np.append(
        np.zeros(len(skills), int), np.arange(1, len(items) + 1) * vocabulary.uses_items
    )
    which = np.append(np.full(len(skills), -1), np.arange(len(items)))
    vectors = {} if vocabulary.by_item else vocabulary.coding.vector_rows(items, which)
    found = _difficulties(tracer.model, item, codes + 1, vocabulary.skill_table(cells), vectors)
    if vocabulary.by_item:
        return pd.DataFrame({"kind": "item", "item": skills, "skill": skills, "difficulty": found})
    frames = [
        pd.DataFrame(
            {
                "kind": "skill",
                "item": pd.Series([None] * len(skills), dtype=skills.dtype),
                "skill": skills,
            }
        ),
        pd.DataFrame(
            {
                "kind": "item",
                "item": items,
                "skill": vocabulary.item_skills.where(vocabulary.item_skills != ""),
            }
        ),
    ]
    return pd.concat([each for each in frames if len(each)], ignore_index=True).assign(
        difficulty=found
    )


def _probe(model: Model, state: State, positions: NDArray, skills: NDArray) -> NDArray:
    """`Model.probe`, a bounded number of (student, skill) pairs at a time."""
    logits, pairs = (
        np.empty((len(positions), len(skills)), np.float32),
        most_students(model.initial_state()),
    )
    for students in slices(len(positions), max(pairs // len(skills), 1)):
        for some in slices(len(skills), pairs):
            own = {name: each[students] for name, each in state.items()}
            logits[students, some] = (
                model.probe(own, positions[students], skills[some]).cpu().numpy()
            )
    return logits


def _mastery_logits(
    model: Model, data: Encoded, window: int, skills: NDArray, after_each: bool
) -> NDArray:
    """`[students, skills]`, or `[answers, skills]`."""
    moments = len(data.correct) if after_each else len(data.lengths)
    logits, chunk = (
        np.empty((moments, len(skills)), np.float32),
        1 if after_each else walking.CHUNK,
    )
    for group in walking.groups(model, data.lengths, chunk):
        for active, batch, _, state, done in walking.walk(model, data, group, window, chunk):
            if after_each:
                positions = walking.in_window(batch.positions + 1, window)
                logits[batch.rows] = _probe(model, state, positions, skills)
            elif done.any():
                finished = group[active[done]]
                positions = walking.in_window(data.lengths[finished], window)
                logits[finished] = _probe(
                    model, select(state, np.flatnonzero(done)), positions, skills
                )
    return logits


def _mend_restarts(
    logits: NDArray, model: Model, data: Encoded, window: int, skills: NDArray, after_each: bool
) -> None:
    """A state that has just restarted knows nothing, so the latest answers that fit stand in."""
    shortest = min(filter(None, (window, model.window)), default=0)
    if shortest < 2:
        return
    answers, ends = data.lengths, data.offsets[1:]
    if after_each:
        answers, ends = ranges(np.ones_like(answers), answers), np.arange(len(data.correct)) + 1
    at = np.flatnonzero(walking.in_window(walking.in_window(answers, window), model.window) == 0)
    if len(at):
        latest = data.stretches(ends[at] - shortest + 1, np.full(len(at), shortest - 1))
        logits[at] = _mastery_logits(model, latest, window, skills, False)


def mastery(
    tracer: Trained,
    log: Log,
    after_each: bool,
    students: Sequence[str] | None,
    skills: Sequence[str] | None,
) -> pd.DataFrame:
    model, names, window = tracer.model, tracer.vocabulary.skills, tracer.settings.window
    chosen = positions_of(skills, names, "skill")
    if students is not None:
        log = log.take(positions_of(students, log.students, "student"))
    moments, count = len(log) if after_each else len(log.students), len(chosen)
    if moments * count > MOST_ROWS:
        raise KtfastError(
            f"mastery would have {moments * count:,} rows, and the limit is {MOST_ROWS:,}; choose "
            "some students or skills"
        )
    data, numbers = tracer.vocabulary.encode(log), chosen + 1
    logits = _mastery_logits(model, data, window, numbers, after_each)
    _mend_restarts(logits, model, data, window, numbers, after_each)

    owners = np.arange(len(log.students), dtype=np.int32).repeat(log.lengths if after_each else 1)
    columns = {"student": pd.Categorical.from_codes(owners.repeat(count), log.students)}
    if after_each:
        columns["answer"] = (np.arange(1, moments + 1) - log.offsets[owners]).repeat(count)
    own_difficulty = _difficulties(
        model, np.zeros(count, int), np.arange(count), SkillSets.singles(numbers), {}
    )
    return pd.DataFrame(
        columns
        | {
            "skill": pd.Categorical.from_codes(
                np.tile(np.arange(count, dtype=np.int32), moments), names[chosen]
            ),
            "ability": ((logits + own_difficulty) / ABILITY_SCALE).ravel(),
            "probability": torch.from_numpy(logits).sigmoid().numpy().ravel(),
        },
        copy=False,
    )


def trace(tracer: Trained, log: Log) -> Iterator[tuple[Batch, State]]:
    """Steps through the log one answer at a time, giving each batch and the state before it."""
    model, data = tracer.model, tracer.vocabulary.encode(log)
    for group in walking.groups(model, data.lengths, 1):
        before = model.new_students(len(group))
        for _, batch, _, state, done in walking.walk(model, data, group, tracer.settings.window, 1):
            yield batch, before
            before = select(state, np.flatnonzero(~done))
