"""The log: every student's answers, in order."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import ranges

SKILL_JOINER = "~~"
MEASURES = ("time", "response_time", "attempts", "hints", "first_action")


def compact(ids: pd.Categorical) -> pd.Categorical:
    """The same ids with only the categories in use, shortest first and then alphabetical."""
    used = np.zeros(len(ids.categories) + 1, bool)
    used[ids.codes] = True
    names = ids.categories[used[:-1]].astype(str).sort_values()
    return ids.set_categories(names[np.argsort(names.str.len(), kind="stable")])


def hash_text(names: pd.Index) -> NDArray[np.uint64]:
    return pd.util.hash_array(names.to_numpy(object), categorize=False)


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Student `s` gave answers `offsets[s]` to `offsets[s + 1]`. `len(log)` counts answers."""

    students: pd.Index
    offsets: NDArray[np.int64]
    correct: NDArray[np.int8]
    item: pd.Categorical | None = None
    skill: pd.Categorical | None = None  # an answer's skills, sorted and joined by SKILL_JOINER
    # Those of MEASURES that the source has: times in seconds, and NaN where unknown.
    measures: dict[str, NDArray[np.floating]] = field(default_factory=dict)
    protocol: str = "default"  # "paper" left the rows of a multi-skill answer unmerged
    source: dict[str, str] = field(default_factory=dict)  # the format, and each role's column
    notes: tuple[str, ...] = ()  # what was merged, dropped or assumed
    files: tuple[pd.Index, ...] = ()  # each file's students, when there were several

    def __len__(self) -> int:
        return len(self.correct)

    def __repr__(self) -> str:
        return f"Log({len(self):,} answers by {len(self.students):,} students)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Log) and self.digest == other.digest

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def skills(self) -> pd.Index:
        """The distinct single skills."""
        if self.skill is None:
            return pd.Index([], dtype=str)
        return (
            compact(self.skill)
            .categories.to_series()
            .str.split(SKILL_JOINER)
            .explode()
            .pipe(pd.Index, dtype=str)
            .unique()
        )

    def take(self, students: NDArray, first: int | None = None) -> "Log":
        """The students at those positions, with all their answers or only the first few."""
        lengths = self.lengths[students].clip(0, first)
        rows = ranges(self.offsets[students], lengths)
        return replace(
            self,
            files=(),
            students=self.students[students],
            offsets=np.append(0, np.cumsum(lengths)),
            correct=self.correct[rows],
            item=None if self.item is None else self.item[rows],
            skill=None if self.skill is None else self.skill[rows],
            measures={name: values[rows] for name, values in self.measures.items()},
        )

    def to_frame(self) -> pd.DataFrame:
        """One row for each answer: student, item, skill, correct, then the measures."""
        absent = pd.Categorical.from_codes(np.full(len(self), -1), pd.Index([], dtype=str))
        owners = np.repeat(np.arange(len(self.students)), self.lengths)
        ids = {
            "student": pd.Categorical.from_codes(owners, self.students),
            "item": absent if self.item is None else self.item,
            "skill": absent if self.skill is None else self.skill,
        }
        text = {
            name: each.categories.array.take(each.codes, allow_fill=True)
            for name, each in ids.items()
        }
        return pd.DataFrame(text | {"correct": self.correct.astype(np.int64)} | self.measures)

    def summary(self) -> dict[str, int | float]:
        return {
            "students": len(self.students),
            "answers": len(self),
            "skills": len(self.skills()),
            "items": 0 if self.item is None else len(compact(self.item).categories),
            "rate_correct": round(float(self.correct.mean()), 4),
            "mean_length": round(len(self) / len(self.students), 1),
            "longest": int(self.lengths.max()),
        }

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content, whatever file it came from."""
        digest = hashlib.sha256(hash_text(self.students).tobytes() + self.offsets.tobytes())
        digest.update(self.correct.tobytes())
        for name, ids in ("item", self.item), ("skill", self.skill):
            if ids is not None:
                digest.update(name.encode())
                digest.update(np.append(hash_text(ids.categories), np.uint64(0))[ids.codes].data)
        for name, values in sorted(self.measures.items()):
            digest.update(name.encode())
            digest.update(np.where(np.isnan(values), -np.inf, values).data)
        return digest.hexdigest()
