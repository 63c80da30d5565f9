"""Checks that a history comes before the data, and that the data does not repeat it."""

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import ranges
from ktfast.data.log import NO_OUTCOME, Log, hash_ids
from ktfast.errors import KtfastError, warn

FEWEST_ALIKE, MOST_COMPARED = 5, 12  # answers in a row, where nothing else orders the two
ENDING = 8  # answers, by which a history is recognised once it is no longer at hand
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def check(history: Log, log: Log) -> None:
    """Both have the same students, in the same order."""
    if clocks := _clocks(history, log):
        _check_by_clock(history, log, *clocks)
    elif (log.correct != NO_OUTCOME).any():
        _check_by_content(history, log)
        warn(
            "no time or order column shows that the history comes before the data, so that is "
            "taken on trust"
        )


def _clocks(history: Log, log: Log) -> tuple[str, NDArray, NDArray] | None:
    """What orders the answers of both: its name, and its values in each."""
    if history.order is not None and log.order is not None:
        return "order", history.order, log.order
    before, later = (each.measures_for_a_model().get("time") for each in (history, log))
    if before is None or later is None or np.ptp(np.append(before, later)) == 0:
        return None
    return "time", before, later


def _check_by_clock(history: Log, log: Log, name: str, before: NDArray, later: NDArray) -> None:
    last = np.fmax.reduceat(before, history.offsets[:-1])
    first = np.fmin.reduceat(later, log.offsets[:-1])
    if (late := last > first).any():
        _refuse(log, late, f"goes past the start of their data, by the {name} column")
    if not (tied := last == first).any():
        return
    # A coarse clock gives many answers one time, so only their content can show a repeat.
    at_end, at_start = before == last.repeat(history.lengths), later == last.repeat(log.lengths)
    repeated = tied & (
        np.add.reduceat(_answers(history) * at_end, history.offsets[:-1])
        == np.add.reduceat(_answers(log) * at_start, log.offsets[:-1])
    )
    if repeated.sum() > tied.sum() / 2:
        _refuse(log, repeated, f"ends with the answers that their data starts with, at one {name}")
    ends, starts = history.offsets[1:] - 1, log.offsets[:-1]
    if history.item is not None and log.item is not None:
        repeated |= tied & (hash_ids(history.item[ends]) == hash_ids(log.item[starts]))
    if count := np.count_nonzero(repeated & (log.correct[starts] != NO_OUTCOME)):
        warn(
            f"{count:,} students have a question at the same {name} in both the history and the "
            "data; it is read as a further attempt, which flatters the model if it is one answer"
        )


def _check_by_content(history: Log, log: Log) -> None:
    """Whether most students' two parts begin alike, or end alike."""
    shorter = np.minimum(history.lengths, log.lengths)
    counts = shorter.clip(max=MOST_COMPARED)
    before, later = _answers(history), _answers(log)
    alike = np.zeros(len(counts), bool)
    for ours, theirs in (
        (history.offsets[:-1], log.offsets[:-1]),
        (history.offsets[1:] - counts, log.offsets[1:] - counts),
    ):
        same = before[ranges(ours, counts)] == later[ranges(theirs, counts)]
        alike |= np.logical_and.reduceat(same, counts.cumsum() - counts)
    telling = shorter >= FEWEST_ALIKE
    if (alike & telling).sum() > telling.sum() / 2:
        _refuse(log, alike & telling, "repeats answers of their data")


def endings(log: Log) -> NDArray[np.uint64]:
    """A hash of each student's last answers, or 0 where so few kinds may well come again."""
    answers, last = _answers(log), log.offsets[1:] - 1
    ordered = np.sort(answers[(last[:, None] - np.arange(ENDING)).clip(0)], 1)
    kinds = 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], 1)
    return np.where((kinds >= FEWEST_ALIKE) & (log.lengths >= ENDING), _runs(answers)[last], 0)


def repeating(log: Log, earlier: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """The students whose `earlier` ending is among their answers, if that is most who have one."""
    found = _runs(_answers(log)) == earlier.repeat(log.lengths)
    found = np.logical_or.reduceat(found, log.offsets[:-1]) & (earlier != 0)
    return found & (2 * np.count_nonzero(found) > np.count_nonzero(earlier))


def _runs(answers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A hash of each answer with the ENDING - 1 before it."""
    runs = answers
    for back in range(1, ENDING):
        runs = runs * _MIXER + np.roll(answers, back)
    return runs


def _answers(log: Log) -> NDArray[np.uint64]:
    """A hash of each answer's ids and outcome."""
    ids = log.ids()
    question = hash_ids(ids["item"]) + np.uint64(3) * hash_ids(ids["skill"])
    return question * (2 * log.correct + 3).astype(np.uint64)


def _refuse(log: Log, students: NDArray[np.bool_], fault: str) -> NoReturn:
    raise KtfastError(
        f"for {students.sum():,} student(s), such as {log.students[students.argmax()]!r}, the "
        f"history {fault}; give as history only the answers that came before the data"
    )
