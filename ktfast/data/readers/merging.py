"""Makes one answer of the rows that record it: a row for each skill, and exact duplicates.

1. A moment is a run of a student's rows with the same time and order. Without a clock, it is a run
   of rows with the same item.
2. Within a moment, rows with the same item are candidates. The n-th row of each skill belongs to
   the n-th attempt at that item.
3. Two decisions are made for the whole file, from the clock and the ids. Are an attempt's rows one
   answer (--skill-rows)? Are further attempts within a moment duplicates (--duplicates)?
4. Outcomes check each decision that no option made, and the file is refused if they contradict it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktfast.arrays import alike_rows, run_starts
from ktfast.data.options import flag
from ktfast.data.readers import agreement, bundling, ordering
from ktfast.data.readers.clocks import Clock, moment_starts
from ktfast.data.readers.folding import Pairs, fold
from ktfast.data.readers.rows import Rows
from ktfast.errors import KtfastError


class Moments(NamedTuple):
    starts: NDArray[np.bool_]
    clock: Clock  # how closely they pin a row down
    are_answers: bool = False  # a student cannot answer one item twice within one


def merge(rows: Rows, clock: Clock) -> None:
    moments = _moments(rows, clock)
    if moments.clock > Clock.NONE or "item" in rows.columns:
        further, repeats = _candidates(rows, moments.starts)
    else:
        further = repeats = Pairs(np.zeros(0, int), np.zeros(0, int))
    merging = len(further.later) > 0 and _skill_rows_merge(rows, moments, further, repeats)
    dropping = len(repeats.later) > 0 and _duplicates_drop(
        rows, moments, repeats, further if merging else None
    )
    if "skill" in rows.columns and not (rows.reading.get("skill_rows") or _has_ids(rows)):
        if "item" in rows.columns:
            _refuse_skill_rows_timed_apart(rows, moments)
        else:
            _refuse_skill_rows_without_items(rows, moments, merging)
    if "item" not in rows.columns and moments.clock <= Clock.COARSE and not dropping:
        _refuse_duplicates_without_items(rows, moments)
    if merging or dropping:
        fold(rows, further if merging else None, repeats if dropping else None)


def _has_ids(rows: Rows) -> bool:
    """Whether the format's order column identifies an answer."""
    return rows.layout.order_is_id and "order" in rows.columns


def _moments(rows: Rows, clock: Clock) -> Moments:
    columns, choice = rows.columns, rows.reading.get("skill_rows")
    roles = [role for role in ordering.sorting_roles(rows) if role != "time" or clock]
    by_id = _has_ids(rows)
    # An order that merely numbers every row says nothing about which rows belong together.
    if "order" in roles and not by_id and moment_starts(rows, *roles).all():
        roles.remove("order")
    if roles and choice != "adjacent":
        starts = moment_starts(rows, *roles)
        if "order" not in roles:
            return Moments(starts, clock, clock == Clock.SUB_SECOND and "item" in columns)
        one_item = "item" in columns and not (run_starts(columns["item"].codes) & ~starts).any()
        return Moments(starts, max(clock, Clock.SECONDS), by_id or one_item)
    if "item" in columns:
        return Moments(run_starts(columns["student"].codes, columns["item"].codes), Clock.NONE)
    if rows.reading.options.skill_rows in ("merge", "adjacent"):
        raise KtfastError(
            f"{rows.name}: nothing shows which rows are one answer; --skill-rows {choice} needs "
            + ("an item column" if choice == "adjacent" else "an item, time or order column")
        )
    return Moments(run_starts(columns["student"].codes), Clock.NONE)


def _candidates(rows: Rows, starts: NDArray[np.bool_]) -> tuple[Pairs, Pairs]:
    """Rows that give a further skill of an attempt, and rows that repeat a skill of an item."""
    columns = rows.columns
    shared = ~(starts & np.append(starts[1:], True))
    if "item" in columns and not _has_ids(rows):
        shared &= columns["item"].codes >= 0
    at = np.flatnonzero(shared)
    item, skill = (
        columns[role].codes[at] if role in columns else np.zeros(len(at), np.int8)
        for role in ("item", "skill")
    )
    question = alike_rows(np.cumsum(starts)[at], item)[0]
    crowded = np.bincount(question, minlength=len(at))[question] > 1
    at, question, skill = at[crowded], question[crowded], skill[crowded]
    first_of_skill, attempt = alike_rows(question, skill)
    first_of_attempt, place = alike_rows(question, attempt)
    return (
        Pairs(at[place > 0], at[first_of_attempt[place > 0]]),
        Pairs(at[attempt > 0], at[first_of_skill[attempt > 0]]),
    )


def _skill_rows_merge(rows: Rows, moments: Moments, further: Pairs, repeats: Pairs) -> bool:
    if choice := rows.reading.get("skill_rows"):
        return bool(choice != "separate")
    if "item" in rows.columns:
        likely = moments.clock != Clock.COARSE or _are_adjacent(rows, moments, further)
    else:
        # A few ties are chance, and a moment that repeats a skill holds more than one answer.
        likely = moments.are_answers or (
            moments.clock >= Clock.SECONDS
            and len(further.later) > max(len(rows) / 50, 4 * len(repeats.later))
        )
    merging = rows.reading.assume("skill_rows", "merge" if likely else "separate") == "merge"
    if merging or "item" in rows.columns:
        _check(rows, further, merging, "differ only in skill", "skill_rows", "merge", "separate")
    if not merging and "item" in rows.columns:
        rows.note(
            len(further.later),
            "{} rows have the time and item of an earlier row, and another skill; they are kept "
            "as separate answers",
        )
    return merging


def _are_adjacent(rows: Rows, moments: Moments, further: Pairs) -> bool:
    """On a coarse clock, two quizzes of one day may both have a question 1."""
    run = np.cumsum(moments.starts | run_starts(rows.columns["item"].codes))
    adjacent = run[further.later] == run[further.earlier]
    if 0.1 < adjacent.mean() < 0.9 and not rows.reading.assumed_before("skill_rows"):
        rows.refuse(
            further.later[adjacent.argmin()],
            "this row has the time and item of another, and a different skill. Only some such rows "
            "are side by side, so they may or may not be one answer; pass --skill-rows merge or "
            "--skill-rows separate",
        )
    return bool(adjacent.mean() >= 0.9)


def _duplicates_drop(rows: Rows, moments: Moments, repeats: Pairs, merged: Pairs | None) -> bool:
    if choice := rows.reading.get("duplicates"):
        return bool(choice == "drop")
    # Without items, the rows of a sub-second moment are one answer once its skills are merged.
    whole_moment = merged is not None and "item" not in rows.columns
    likely = moments.are_answers or (whole_moment and moments.clock == Clock.SUB_SECOND)
    dropping = rows.reading.assume("duplicates", "drop" if likely else "keep") == "drop"
    as_one = Pairs(*np.hstack([repeats, merged])) if merged and whole_moment else repeats
    for pairs in [as_one] if dropping else _suspects(rows, moments, repeats):
        _check(rows, pairs, dropping, "repeat an earlier row", "duplicates", "drop", "keep")
    if not dropping and moments.clock and "item" in rows.columns:
        rows.note(
            len(repeats.later),
            "{} rows repeat the time and item of an earlier row; they are kept as further "
            "attempts, unless you pass --duplicates drop",
        )
    return dropping


def _suspects(rows: Rows, moments: Moments, repeats: Pairs) -> list[Pairs]:
    """Duplicates may hide among real retries, but are adjacent, or took just as long."""
    later, earlier = repeats
    exposed = np.ones(len(later), bool)
    if "item" not in rows.columns:  # two questions of a bundle may well have one skill
        exposed = ~bundling.joins(rows, moments.clock)[later]
    kinds = [exposed, exposed & (later == earlier + 1)]
    if (taken := rows.columns.get("response_time")) is not None:
        kinds.append(exposed & (taken[later] == taken[earlier]) & (taken[later] > 1))
    return [Pairs(later[kind], earlier[kind]) for kind in kinds]


def _check(
    rows: Rows, pairs: Pairs, one_answer: bool, what: str, option: str, as_one: str, apart: str
) -> None:
    later, earlier = (rows.columns["correct"][each] for each in pairs)
    advice = (
        f"pass {flag(option)} {as_one} to make one answer of them, or {flag(option)} {apart} if "
        "they are separate answers"
    )
    if one_answer and agreement.too_often_differ(later, earlier):
        rows.refuse(
            pairs.later[(later != earlier).argmax()],
            f"{len(later):,} rows like this one {what}, as if they recorded the same answer, but "
            f"{np.count_nonzero(later != earlier):,} have another outcome; {advice}",
        )
    if not one_answer and agreement.too_seldom_differ(later, earlier):
        rows.refuse(
            pairs.later[0],
            f"{len(later):,} rows like this one {what}, and nearly all have the same outcome too, "
            f"which would leak it; {advice}",
        )


def _refuse_skill_rows_timed_apart(rows: Rows, moments: Moments) -> None:
    """An answer's rows may each have been given a time of their own."""
    students, items, skill = (rows.columns[role].codes for role in ("student", "item", "skill"))
    same_item = ~run_starts(students, items) & (items >= 0)
    later = np.flatnonzero(same_item & moments.starts & run_starts(skill))
    what = "follow the same item under another skill"
    _check(rows, Pairs(later, later - 1), False, what, "skill_rows", "adjacent", "separate")


def _refuse_skill_rows_without_items(rows: Rows, moments: Moments, merging: bool) -> None:
    """Only outcomes can show these. They may share a coarse time, or have none in common."""
    skill, correct = rows.columns["skill"], rows.columns["correct"]
    tied = ~moments.starts & (moments.clock > Clock.NONE)
    exposed = ~run_starts(rows.columns["student"].codes) & ~bundling.joins(rows, moments.clock)
    exposed &= ~(tied & merging)
    for follows, remedy in (
        (exposed & tied, "pass --skill-rows merge if a time is an answer, "),
        (exposed, ""),
    ):
        if (row := agreement.hidden_skill_rows(skill.codes, correct, follows)) is not None:
            rows.refuse(
                row,
                f"neighbouring rows with different skills, such as {skill[row - 1]!r} and "
                f"{skill[row]!r}, agree so often that they seem to be one answer with a row for "
                f"each skill, which would leak its outcome; {remedy}name a column that tells "
                "answers apart with --item or --order, or pass --skill-rows separate if they are "
                "separate answers",
            )


def _refuse_duplicates_without_items(rows: Rows, moments: Moments) -> None:
    """With no item and no fine clock, only outcomes can tell a copy from a second try."""
    if rows.reading.get("duplicates") == "keep":
        return
    skill, follows = rows.columns["skill"], ~moments.starts & ~bundling.joins(rows, moments.clock)
    row = agreement.hidden_duplicates(skill.codes, rows.columns["correct"], follows)
    if row is not None:
        rows.refuse(
            row,
            "neighbouring rows with one skill agree so often that many seem to be duplicates, "
            "which would leak their outcomes; remove them, name a column that tells answers apart "
            "with --item or --order, or pass --duplicates keep if they are separate answers",
        )
