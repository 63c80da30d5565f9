"""Numbers a model's items and skills. Number 0 stands for any that training did not see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import cut, ranges
from ktfast.data.coding import NO_FEATURES, Coding
from ktfast.data.log import SKILL_JOINER, Log, among, compact
from ktfast.data.measures import MEASURES
from ktfast.data.skill_sets import SkillSets
from ktfast.errors import KtfastError


class Bundles:
    """Where answers were submitted together."""

    def __init__(self, together: NDArray[np.bool_]) -> None:
        self.together = together  # with the answer before
        edges = np.flatnonzero(np.diff(together, append=False))
        # The first row and the further answers of each, and then an empty one past the end.
        self.starts = np.append(edges[::2], len(together))
        self.further = np.append(edges[1::2] - edges[::2], 0)

    def ahead(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """How many further answers the bundle that starts at each row has; and the next start."""
        at = self.starts.searchsorted(rows)
        opens = self.starts[at] == rows
        return self.further[at] * opens, self.starts[at + opens]


@dataclass(frozen=True)
class Encoded:
    """A log in a model's numbers."""

    offsets: NDArray[np.int64]
    correct: NDArray[np.int8]
    item: NDArray[np.int32]
    skill_set: NDArray[np.int32]  # one of `skill_sets`
    skill_sets: SkillSets  # set 0 is the unseen skill
    measures: dict[str, NDArray]  # with the features and VECTOR_ROW, as `coding` numbers them
    bundles: Bundles | None = None
    coding: Coding = NO_FEATURES

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def histories(self, window: int) -> tuple[NDArray, NDArray]:
        """The first row and the length of each student's history, or of each window."""
        student, position, lengths = cut(self.lengths, window or int(self.lengths.max()))
        return self.offsets[student] + position, lengths

    def stretches(self, starts: NDArray, lengths: NDArray) -> "Encoded":
        """Each as a history of its own, without its bundles."""
        rows = ranges(starts, lengths)
        return Encoded(
            np.append(0, lengths.cumsum()),
            self.correct[rows],
            self.item[rows],
            self.skill_set[rows],
            self.skill_sets,
            {name: each[rows] for name, each in self.measures.items()},
            coding=self.coding,
        )

    def with_ids_hidden(
        self, item_share: float, skill_share: float, random: np.random.Generator
    ) -> "Encoded":
        """Shows some ids as unseen, which is what trains number 0."""
        item, skill_set = (
            np.where(random.random(len(ids), np.float32) < share, 0, ids)
            for ids, share in ((self.item, item_share), (self.skill_set, skill_share))
        )
        return replace(self, item=item, skill_set=skill_set)


def _no_names() -> pd.Index:
    return pd.Index([], dtype=str)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    skills: pd.Index  # numbered from 1, as are the items
    items: pd.Index
    item_skills: pd.Index  # each item's usual skills, for when only the item is given; "" if none
    by_item: bool  # items stand in for skills
    uses_items: bool  # items have parameters besides their skills'
    measures: tuple[str, ...]  # of MEASURES
    features: Coding = NO_FEATURES

    @classmethod
    def of(cls, log: Log, items: bool, address: str) -> "Vocabulary":
        if address == "item" and log.item is None:
            raise KtfastError("address='item' needs a log with items")
        by_item = address == "item" or log.skill is None
        uses_items = items and not by_item and log.item is not None
        measures = tuple(name for name in log.measures if name in MEASURES)
        return cls(
            _no_names(), _no_names(), _no_names(), by_item, uses_items, measures, Coding.of(log)
        ).extended(log)

    def extended(self, log: Log) -> "Vocabulary":
        """With the log's new ids after the old ones, whose numbers stay."""
        items = _no_names() if log.item is None else compact(log.item).categories
        skills = items if self.by_item else log.skills()
        if added := self.features.additions(log):
            raise KtfastError(
                f"the saved model was trained without {added[0]}, which cannot be added to it; "
                "train a new model"
            )
        grown = replace(
            self,
            skills=self.skills.append(skills[~among(skills, self.skills)]),
            features=self.features.with_vectors(log.item_vectors),
        )
        if self.by_item or log.item is None:
            return grown
        new = items[~among(items, self.items)]
        usual = pd.Index([""] * len(new), dtype=str)
        if log.skill is not None:
            width = len(log.skill.categories)
            both = (log.item.codes >= 0) & (log.skill.codes >= 0)
            pairs, counts = np.unique(
                log.item.codes[both].astype(np.int64) * width + log.skill.codes[both],
                return_counts=True,
            )
            pairs = pairs[np.argsort(-counts, kind="stable")]
            tagged, first = np.unique(pairs // width, return_index=True)
            commonest = np.zeros(len(log.item.categories), np.int64)
            commonest[tagged] = pairs[first] % width + 1
            usual = log.skill.categories.insert(0, "")[
                commonest[log.item.categories.get_indexer(new)]
            ]
        return replace(
            grown, items=self.items.append(new), item_skills=self.item_skills.append(usual)
        )

    @cached_property
    def coding(self) -> Coding:
        """`features`, with each skill's vector where the items stand in for skills."""
        vectors = self.features.vectors
        if vectors is None or not self.by_item:
            return self.features
        return replace(
            self.features, skill_rows=np.append(np.int64(-1), vectors.rows_of(self.skills))
        )

    @cached_property
    def skill_numbers(self) -> dict[str, int]:
        return dict(zip(self.skills.tolist(), range(1, len(self.skills) + 1), strict=True))

    def numbers_of(self, cell: str) -> tuple[int, ...]:
        """The skills in one cell of a log."""
        names = [cell] if self.by_item else cell.split(SKILL_JOINER)
        return tuple(sorted({self.skill_numbers.get(name.strip(), 0) for name in names}))

    def skill_table(self, cells: pd.Index) -> SkillSets:
        """`Encoded.skill_sets` for those cells."""
        return SkillSets.of([(0,), *map(self.numbers_of, cells.tolist())])

    def encode(self, log: Log) -> Encoded:
        if log.item is None and self.by_item:
            raise KtfastError(
                "this model was trained on items, but the log has none; name the column with --item"
            )
        if log.skill is None and not (self.by_item or len(self.items)):
            raise KtfastError(
                "this model was trained on skills, but the log has none; name the column with "
                "--skill"
            )
        item = np.zeros(len(log), np.int32)
        if log.item is not None and not self.by_item:
            item = np.append(self.items.get_indexer(log.item.categories) + 1, 0).astype(np.int32)[
                log.item.codes
            ]
        given = log.item if self.by_item else log.skill
        cells = _no_names() if given is None else given.categories
        skill_set = (
            np.zeros(len(log), np.int32) if given is None else given.codes.astype(np.int32) + 1
        )
        if (untagged := (skill_set == 0) & (item > 0)).any():
            codes, usual = pd.factorize(self.item_skills)
            skill_set[untagged] = len(cells) + 1 + codes[item[untagged] - 1]
            cells = cells.append(usual)
        if not self.uses_items:
            item = np.zeros_like(item)
        measures = {
            name: each for name, each in log.measures_for_a_model().items() if name in self.measures
        }
        coding = self.coding.with_vectors(log.item_vectors)
        measures |= coding.measures(log)
        bundles = None if log.together is None else Bundles(log.together)
        table = self.skill_table(cells)
        return Encoded(log.offsets, log.correct, item, skill_set, table, measures, bundles, coding)

    def lacking(self, log: Log) -> list[str]:
        """The roles that the model was trained with, and the log does not have."""
        used = {
            "item": self.uses_items or self.features.vectors is not None,
            "skill": not self.by_item,
        }
        lacks = [role for role in used if used[role] and getattr(log, role) is None]
        return lacks + [name for name in self.measures if name not in log.measures_for_a_model()]

    def unseen(self, log: Log) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which answers name an item, and which a skill, that training did not see.

        An item that has no parameters matters only where it was to supply the skills.
        """
        items = skills = np.zeros(len(log), bool)
        if log.item is not None and (self.by_item or len(self.items)):
            known = among(log.item.categories, self.skills if self.by_item else self.items)
            items = np.append(~known, False)[log.item.codes]
            if not (self.uses_items or self.by_item or log.skill is None):
                items &= log.skill.codes < 0
        if log.skill is not None and not self.by_item:
            sets = self.skill_table(log.skill.categories)
            skills = np.append(sets.members[sets.starts[1:]] == 0, False)[log.skill.codes]
        return items, skills

    @cached_property
    def _known_items(self) -> dict[str, tuple[int, str]]:
        numbers = range(1, len(self.items) + 1) if self.uses_items else [0] * len(self.items)
        return dict(
            zip(
                self.items.tolist(),
                zip(numbers, self.item_skills.tolist(), strict=True),
                strict=True,
            )
        )

    def usual_skills(self, item: str) -> str:
        return self._known_items.get(item, (0, ""))[1]

    def question(self, item: str, skill: str) -> tuple[int, tuple[int, ...]]:
        """`encode` for one answer, where "" is a missing id."""
        if not (item or skill):
            raise KtfastError("give an item, a skill, or both")
        number, usual = self._known_items.get(item, (0, ""))
        return number, self.numbers_of(item or skill if self.by_item else skill or usual)

    def unseen_in(self, item: str, skill: str) -> str | None:
        """`unseen` for one answer: the id in words, if there is one."""
        if self.by_item:
            return None if (item or skill) in self.skill_numbers else f"the item {item or skill!r}"
        for name in skill.split(SKILL_JOINER):
            if name and name not in self.skill_numbers:
                return f"the skill {name!r}"
        if item and item not in self._known_items:
            return f"the item {item!r}" if not skill else "an item" if self.uses_items else None
        return None

    def to_json(self) -> dict[str, Any]:
        lists = {name: getattr(self, name).tolist() for name in ("skills", "items", "item_skills")}
        facts = {"by_item": self.by_item, "uses_items": self.uses_items, "measures": self.measures}
        return lists | facts | self.features.to_json()

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Vocabulary":
        skills, items, item_skills = (
            pd.Index(saved[name], dtype=str) for name in ("skills", "items", "item_skills")
        )
        return cls(
            skills,
            items,
            item_skills,
            saved["by_item"],
            saved["uses_items"],
            tuple(saved["measures"]),
            Coding.from_json(saved),
        )
