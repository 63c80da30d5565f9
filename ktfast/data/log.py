"""The log: every student's answers, in order."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import ranges
from ktfast.data.provenance import Provenance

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


def _no_ids(count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.full(count, -1, np.int8), pd.Index([], dtype=str))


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
    files: tuple[pd.Index, ...] = ()  # each file's students, when they are as many as the folds
    together: NDArray[np.bool_] | None = None  # submitted with the answer before; None if none was
    # The times of a clock that never moves. Only a model that was trained with times uses them.
    still_time: NDArray[np.float64] | None = None
    rows: NDArray[np.integer] | None = None  # each answer's first row, counted through all inputs
    reading: dict[str, Any] = field(default_factory=dict)  # what a model saves, to read others so
    provenance: Provenance = field(default_factory=Provenance)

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
        optional = {
            name: values[rows]
            for name in ("item", "skill", "together", "still_time", "rows")
            if (values := getattr(self, name)) is not None
        }
        return replace(
            self,
            files=(),
            students=self.students[students],
            offsets=np.append(0, np.cumsum(lengths)),
            correct=self.correct[rows],
            measures={name: values[rows] for name, values in self.measures.items()},
            **optional,
        )

    def ids(self) -> dict[str, pd.Categorical]:
        """Each answer's student, item and skill."""
        owners = np.arange(len(self.students), dtype=np.int32).repeat(self.lengths)
        return {
            "student": pd.Categorical.from_codes(owners, self.students),
            "item": _no_ids(len(self)) if self.item is None else self.item,
            "skill": _no_ids(len(self)) if self.skill is None else self.skill,
        }

    def measures_for_a_model(self) -> dict[str, NDArray[np.floating]]:
        return self.measures | ({} if self.still_time is None else {"time": self.still_time})

    def to_frame(self) -> pd.DataFrame:
        """One row for each answer: student, item, skill, correct, the measures, and any bundle."""
        text = {
            name: each.categories.array.take(each.codes, allow_fill=True)
            for name, each in self.ids().items()
        }
        frame = pd.DataFrame(text | {"correct": self.correct.astype(np.int64)} | self.measures)
        return frame if self.together is None else frame.assign(bundle=np.cumsum(~self.together))

    def student_keys(self) -> NDArray[np.int64]:
        """A hash of each student's id. A mere number in a file is hashed with the history."""
        if not self.provenance.numbered:
            return hash_text(self.students).view(np.int64)
        answers = pd.DataFrame(self.ids() | {"student": ranges(0 * self.lengths, self.lengths)})
        hashes = pd.util.hash_pandas_object(answers.assign(correct=self.correct), index=False)
        numbers = hash_text(self.students.str.replace(r" \(file \d+\)$", "", regex=True))
        return (np.add.reduceat(hashes.to_numpy(), self.offsets[:-1]) + numbers).view(np.int64)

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
        if self.together is not None and self.together.any():
            digest.update(b"together" + self.together.tobytes())
        return digest.hexdigest()
