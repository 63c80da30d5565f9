"""The log: every student's answers, in order."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.arrays import ranges
from ktfast.data.item_vectors import ItemVectors
from ktfast.data.measures import Measure
from ktfast.data.provenance import Provenance

SKILL_JOINER = "~~"
NO_OUTCOME = -1  # of a question, which only the logs that `predict` reads for itself keep


def compact(ids: pd.Categorical) -> pd.Categorical:
    """The same ids with only the categories in use, shortest first and then alphabetical."""
    used = np.zeros(len(ids.categories) + 1, bool)
    used[ids.codes] = True
    names = ids.categories[used[:-1]].astype(str).sort_values()
    return ids.set_categories(names[np.argsort(names.str.len(), kind="stable")])


def are_dates(reading: dict[str, Any]) -> bool:
    """Whether times that were read so are dates, as against seconds from some start."""
    return reading.get("time_unit") in (None, "unix", "spreadsheet")


def shown_times(seconds: NDArray, reading: dict[str, Any]) -> NDArray:
    """For a table: dates in UTC, or else the seconds. It overwrites `seconds`."""
    if not are_dates(reading):
        return seconds
    seconds *= 1e6
    return seconds.round(out=seconds).astype("datetime64[us]")


def hash_text(names: pd.Index) -> NDArray[np.uint64]:
    return pd.util.hash_array(names.to_numpy(object), categorize=False)


def among(ids: pd.Index, known: pd.Index) -> NDArray[np.bool_]:
    """`isin`, which pandas runs in a Python loop for Arrow's strings. `known` has no repeats."""
    return known.get_indexer(ids) >= 0


def hash_ids(ids: pd.Categorical) -> NDArray[np.uint64]:
    return np.append(hash_text(ids.categories), np.uint64(0))[ids.codes]


def _no_ids(count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.full(count, -1, np.int8), pd.Index([], dtype=str))


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Every student's answers in order, as `read_log` gives them. `len(log)` counts answers.

    Two logs are equal if they have the same content, whatever files they came from.

    Attributes:
        students: The students' ids.
        offsets: Student `s` gave answers `offsets[s]` to `offsets[s + 1]`.
        correct: Each answer's outcome, 0 or 1.
        item: Each answer's item, or None if the log has none.
        skill: Each answer's skills, sorted and joined by `~~`, or None.
        measures: A value for each answer, by name: whichever of time, response_time, attempts,
            hints and first_action the source has, and the features. Times are in seconds, and
            NaN is unknown. A feature of categories is a `pandas.Categorical`.
        features: For each of `measures` that was declared as a feature, its `dtype` and whether
            it is known `before` the answer.
        item_vectors: The table given as `item_features`, or None.
        protocol: "paper" left the rows of a multi-skill answer unmerged.
        source: The format, and each role's column.
        notes: What was merged, dropped or assumed.
        provenance: The inputs, and the `counts` of their rows.

    Example:
        >>> log = ktfast.read_log(answers)
        >>> len(log.students), len(log) == len(answers)
        (60, True)
    """

    students: pd.Index
    offsets: NDArray[np.int64]
    correct: NDArray[np.int8]
    item: pd.Categorical | None = None
    skill: pd.Categorical | None = None
    measures: dict[str, Any] = field(default_factory=dict)
    protocol: str = "default"
    source: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    files: tuple[pd.Index, ...] = ()  # each file's students, when they are as many as the folds
    together: NDArray[np.bool_] | None = None  # submitted with the answer before; None if none was
    # The times of a clock that never moves. Only a model that was trained with times uses them.
    still_time: NDArray[np.float64] | None = None
    rows: NDArray[np.integer] | None = None  # each answer's first row, counted through all inputs
    reading: dict[str, Any] = field(default_factory=dict)  # what a model saves, to read others so
    provenance: Provenance = field(default_factory=Provenance)
    features: dict[str, Measure] = field(default_factory=dict)
    item_vectors: ItemVectors | None = None
    # These two only show how another log follows on from this one.
    bundle: pd.Categorical | None = None
    order: NDArray | None = None  # None where a clock orders the answers

    def __len__(self) -> int:
        return len(self.correct)

    def __repr__(self) -> str:
        return f"Log({len(self):,} answers by {len(self.students):,} students)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Log) and self.digest == other.digest

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each student's count of answers."""
        return np.diff(self.offsets)

    @property
    def has_dates(self) -> bool:
        return are_dates(self.reading)

    def skills(self) -> pd.Index:
        """Lists the skills.

        Returns:
            The distinct single skills, where an answer may have several.

        Example:
            >>> "skill1" in ktfast.read_log(answers).skills()
            True
        """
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

    def take(self, students: NDArray | list[int], first: int | None = None) -> "Log":
        """Chooses some of the students.

        Args:
            students: Their positions in `students`.
            first: Keeps only this many of each one's answers.

        Returns:
            A log of those students, in that order.

        Example:
            >>> ktfast.read_log(answers).take([0, 1], first=5)
            Log(10 answers by 2 students)
        """
        lengths = self.lengths[students].clip(0, first)
        return _part(
            self, self.students[students], lengths, ranges(self.offsets[students], lengths)
        )

    def ids(self) -> dict[str, pd.Categorical]:
        """Says whose each answer is, and to what.

        Returns:
            Under "student", "item" and "skill", a `pandas.Categorical` with an id for each answer.

        Example:
            >>> ktfast.read_log(answers).ids()["student"][0]
            'student1'
        """
        owners = np.arange(len(self.students), dtype=np.int32).repeat(self.lengths)
        return {
            "student": pd.Categorical.from_codes(owners, self.students),
            "item": _no_ids(len(self)) if self.item is None else self.item,
            "skill": _no_ids(len(self)) if self.skill is None else self.skill,
        }

    def measures_for_a_model(self) -> dict[str, Any]:
        """`measures`, with the times of a clock that never moves."""
        return self.measures | ({} if self.still_time is None else {"time": self.still_time})

    def to_frame(self) -> pd.DataFrame:
        """Lays the log out as a table.

        Returns:
            A row for each answer: student, item, skill, correct, the measures, and any bundle.

        Example:
            >>> ktfast.read_log(answers).to_frame().columns.tolist()
            ['student', 'item', 'skill', 'correct']
        """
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
        """Counts what the log holds.

        Returns:
            The counts of students, answers, skills and items, with `rate_correct`, and the
            histories' `mean_length` and `longest`.

        Example:
            >>> ktfast.read_log(answers).summary()["students"]
            60
        """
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
                digest.update(hash_ids(ids).data)
        for name, values in sorted(self.measures.items()):
            digest.update(name.encode())
            if name in self.features:
                digest.update(self.features[name].meaning.encode())
            if isinstance(values, pd.Categorical):
                digest.update(hash_ids(values).data)
            else:
                digest.update(np.where(np.isnan(values), -np.inf, values).data)
        if (vectors := self.item_vectors) is not None:
            order = vectors.items.argsort()
            digest.update(
                repr(vectors.columns).encode() + hash_text(vectors.items[order]).tobytes()
            )
            digest.update(np.nan_to_num(vectors.values[order], nan=-np.inf).tobytes())
        if self.together is not None and self.together.any():
            digest.update(b"together" + self.together.tobytes())
        return digest.hexdigest()


def kept(log: Log, rows: NDArray[np.bool_]) -> Log:
    """The marked answers, and the students who have any. The marks must not divide a bundle."""
    lengths = np.add.reduceat(rows, log.offsets[:-1], dtype=np.int64)
    return _part(log, log.students[lengths > 0], lengths[lengths > 0], rows)


def _part(log: Log, students: pd.Index, lengths: NDArray, rows: NDArray) -> Log:
    optional = {
        name: values[rows]
        for name in ("item", "skill", "together", "still_time", "rows", "bundle", "order")
        if (values := getattr(log, name)) is not None
    }
    return replace(
        log,
        files=(),
        students=students,
        offsets=np.append(0, np.cumsum(lengths)),
        correct=log.correct[rows],
        measures={name: values[rows] for name, values in log.measures.items()},
        **optional,
    )
