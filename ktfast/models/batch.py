"""A packed batch: stretches of several students' histories, one after another."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from ktfast.arrays import ranges
from ktfast.data.coding import NO_FEATURES, Coding
from ktfast.data.measures import VECTOR_ROW, dtype_of
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.models.uploads import Sent, to_device, upload

# The arrays that go to a device together, once any of them is needed.
_IDS = (
    "correct",
    "_targets",
    "lengths",
    "_members",
    "_set_starts",
    "_set_rows",
    "_outcome_rows",
    "_item_ids",
    "_item_rows",
)
_FEATURES = ("_before", "_after", "vector_array")


class Batch:
    """Stretches of B students' histories, one after another: L answers in all, with no padding.

    `len(batch)` is L. Arrays are on the host, and tensors are on the model's device unless said
    otherwise. Skills and items are numbered from 1, and 0 is any that training did not see.

    The three `per_` methods look each answer's ids up in a table, and can apply a function `then`
    on the way. That runs once for each distinct id, and in online use its results are remembered,
    so it must treat rows independently and depend only on the weights. It may return a tuple.

    All of the ids and outcomes reach a device in one transfer, and the features in another.
    `tensors` moves a model's own arrays in one more.

    An answer's own logit may use its ids, its time, `features` and `item_features`. Its outcome,
    its other measures and `after_features` may reach only later answers; `check_model` tests that.

    Attributes:
        lengths: `[B]`, an array: each student's count of answers here, at least 1.
        positions: `[B]`, an array: how many answers each student's state has already seen.
        correct: `[L]`, an array of 0 and 1.
        item: `[L]`, an array of the items' numbers.
        features: `[L, sizes.features]`: what is known before each answer, centred and scaled.
        after_features: `[L, sizes.after_features]`: the same for what is known only after it.
        item_features: `[L, sizes.item_features]`: each item's scaled vector, whether or not
            training saw the item. One that has none gets zeros, the training items' mean.

    Example:
        >>> import torch
        >>> class Easiness(ktfast.Model):
        ...     def __init__(self, sizes):
        ...         super().__init__()
        ...         self.of_skills = torch.nn.Parameter(torch.zeros(sizes.skills, 1))
        ...         self.slopes = torch.nn.Parameter(torch.zeros(sizes.features))
        ...
        ...     def forward(self, batch, state):
        ...         easiness = batch.per_skills(self.of_skills)[:, 0]
        ...         return easiness + batch.features @ self.slopes, state
        >>> ktfast.check_model(Easiness)
    """

    def __init__(
        self,
        data: Encoded,
        starts: NDArray,
        lengths: NDArray,
        positions: NDArray,
        device: torch.device,
    ) -> None:
        self.data, self.device, self.coding = data, device, data.coding
        self.lengths, self.positions = lengths, positions
        self.rows = ranges(starts, lengths)  # [L], in `data`
        self.correct = data.correct[self.rows].astype(np.int64)
        self.item = data.item[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def tensor(self, array: NDArray) -> Tensor:
        """Moves an array to the model's device.

        Args:
            array: Any NumPy array of numbers.

        Returns:
            The tensor, with float64 as float32.
        """
        return to_device(_single_precision(array), self.device)

    def tensors(self, *arrays: NDArray) -> tuple[Tensor, ...]:
        """Moves several arrays to the model's device in one transfer, which a GPU takes sooner.

        Args:
            *arrays: NumPy arrays of numbers, of any shapes and types.

        Returns:
            A tensor for each, with float64 as float32.
        """
        return upload([*map(_single_precision, arrays)], self.device)

    def sent_with_ids(self, *arrays: NDArray) -> list[NDArray]:
        """The same arrays, which go to the device now, in the transfer of the batch's ids."""
        if self.device.type == "cpu":
            return [*arrays]
        return [*map(Sent.of, arrays, self._send(_IDS, *arrays))]

    @cached_property
    def _sent(self) -> dict[str, Tensor]:
        return {}

    def _send(self, names: tuple[str, ...], *others: NDArray) -> tuple[Tensor, ...]:
        """Uploads the attributes of those names, and returns the others' tensors."""
        tensors = self.tensors(*(getattr(self, name) for name in names), *others)
        self._sent.update(zip(names, tensors, strict=False))
        return tensors[len(names) :]

    def _tensor_of(self, name: str) -> Tensor:
        """The array of that name, from _IDS or _FEATURES."""
        if self.device.type == "cpu":
            return torch.from_numpy(getattr(self, name))
        if name not in self._sent:
            self._send(_IDS if name in _IDS else _FEATURES)
        return self._sent[name]

    def measure(self, name: str) -> NDArray[np.floating]:
        """Gives each answer's value of a measure.

        Args:
            name: One of `Sizes.measures`, or a feature, which comes unscaled.

        Returns:
            An array `[L]`, with times in seconds, categories as numbers, and NaN where unknown.
        """
        values = self._given(name)
        return np.full(len(self), np.nan, dtype_of(name)) if values is None else values

    def _given(self, name: str) -> NDArray | None:
        values = self.data.measures.get(name)
        return None if values is None else values[self.rows]

    def feature_array(self, before: bool) -> NDArray[np.float32]:
        """`features` or `after_features`, as an array."""
        parts: list[NDArray] = [np.zeros((len(self), 0))]
        for each in self.coding.features:
            if each.before == before:
                given = self._given(each.name)
                absent = np.zeros((len(self), each.width))
                parts.append(absent if given is None else each.inputs(given))
        return np.hstack(parts, dtype=np.float32)

    @cached_property
    def vector_array(self) -> NDArray[np.float32]:
        """`item_features`, as an array."""
        rows = self._given(VECTOR_ROW)
        return self.coding.table[np.full(len(self), -1) if rows is None else rows.astype(np.int64)]

    @property
    def _before(self) -> NDArray:
        return self.feature_array(before=True)

    @property
    def _after(self) -> NDArray:
        return self.feature_array(before=False)

    @cached_property
    def features(self) -> Tensor:
        return self._tensor_of("_before")

    @cached_property
    def after_features(self) -> Tensor:
        return self._tensor_of("_after")

    @cached_property
    def item_features(self) -> Tensor:
        return self._tensor_of("vector_array")

    @cached_property
    def owner(self) -> NDArray:
        """`[L]`: whose answer each is."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def step(self) -> NDArray:
        """`[L]`: each answer's place in its student's stretch."""
        return ranges(np.zeros_like(self.lengths), self.lengths)

    @cached_property
    def counts(self) -> Tensor:
        """`lengths` as a tensor, as ktfast's layers take them."""
        return self._tensor_of("lengths")

    @cached_property
    def outcomes(self) -> Tensor:
        """`correct`, as a tensor."""
        return self._tensor_of("correct")

    @property
    def _targets(self) -> NDArray:
        return self.correct.astype(np.float32)

    @property
    def targets(self) -> Tensor:
        """`outcomes`, as floats."""
        return self._tensor_of("_targets")

    @property
    def skill_set(self) -> NDArray:
        return self.data.skill_set[self.rows]

    @property
    def skill_sets(self) -> SkillSets:
        return self.data.skill_sets

    @cached_property
    def skills(self) -> SkillSets:
        """A set for each answer."""
        return self.skill_sets.take(self.skill_set)

    def per_skills(self, table: Tensor, then: Callable[[Tensor], Any] | None = None) -> Any:
        """Looks up each answer's skills.

        Args:
            table: `[skills, D]`.
            then: A function of the rows that are looked up.

        Returns:
            `[L, D]`, the mean over each answer's skills; or what `then` makes of that.
        """
        return spread(self._tensor_of("_set_rows"), self._skill_means(table), then)

    def per_outcome(self, table: Tensor, then: Callable[[Tensor], Any] | None = None) -> Any:
        """Looks up each answer's skills and outcome, which only later predictions may use.

        Args:
            table: `[skills, 2 * D]`, with halves for wrong and right answers.
            then: A function of the rows that are looked up.

        Returns:
            `[L, D]`, the mean over each answer's skills; or what `then` makes of that.
        """
        rows = self._skill_means(table).view(-1, table.shape[1] // 2)
        return spread(self._tensor_of("_outcome_rows"), rows, then)

    def per_item(self, table: Tensor, then: Callable[[Tensor], Any] | None = None) -> Any:
        """Looks up each answer's item.

        Args:
            table: `[items, D]`.
            then: A function of the rows that are looked up.

        Returns:
            `[L, D]`, or what `then` makes of that.
        """
        rows = embedding(self._tensor_of("_item_ids"), table)
        return spread(self._tensor_of("_item_rows"), rows, then)

    def distinct_rows(self, of_skills: Tensor, of_items: Tensor) -> tuple[Tensor, NDArray]:
        """A row for each distinct set of skills, and then for each distinct item; and `[L, 2]`,
        which two are each answer's."""
        skills = self._skill_means(of_skills)
        rows = torch.cat([skills, embedding(self._tensor_of("_item_ids"), of_items)])
        return rows, np.column_stack([self._set_rows, len(skills) + self._item_rows])

    def once(self, work_out: Callable[[], Any]) -> Any:
        """Works out tensors that depend only on the weights, which online use then remembers.

        Args:
            work_out: A method of the model that returns a tensor, or a tuple of them.

        Returns:
            Its result.
        """
        return work_out()

    @cached_property
    def _distinct_sets(self) -> tuple[SkillSets, NDArray]:
        """The distinct sets of skills, and each answer's."""
        distinct, which = _distinct(self.skill_set)
        return self.skill_sets.take(distinct), which

    @cached_property
    def _distinct_items(self) -> tuple[NDArray, NDArray]:
        return _distinct(self.item)

    _members = property(lambda self: self._distinct_sets[0].members)
    _set_starts = property(lambda self: self._distinct_sets[0].starts)
    _set_rows = property(lambda self: self._distinct_sets[1])
    _outcome_rows = property(lambda self: 2 * self._distinct_sets[1] + self.correct)
    _item_ids = property(lambda self: self._distinct_items[0].astype(np.int64))
    _item_rows = property(lambda self: self._distinct_items[1])

    def _skill_means(self, table: Tensor) -> Tensor:
        sets, members = self._distinct_sets[0], self._tensor_of("_members")
        if len(sets.members) == len(sets.starts):
            return embedding(members, table)
        return embedding_bag(members, table, self._tensor_of("_set_starts"), mode="mean")


def _single_precision(array: NDArray) -> NDArray:
    return array.astype(np.float32) if array.dtype == np.float64 else array


def spread(which: Tensor, rows: Tensor, then: Callable[[Tensor], Any] | None) -> Any:
    """The rows that `which` numbers, of `rows` or of what `then` makes of them."""
    result = rows if then is None else then(rows)
    if isinstance(result, tuple):
        return tuple(embedding(which, each) for each in result)
    return embedding(which, result)


def _distinct(ids: NDArray) -> tuple[NDArray, NDArray]:
    return (ids, np.zeros(1, np.int64)) if len(ids) == 1 else np.unique(ids, return_inverse=True)


def single_answers(
    item: NDArray,
    skill_set: NDArray,
    skill_sets: SkillSets,
    device: torch.device,
    positions: NDArray | None = None,
    measures: dict[str, NDArray] | None = None,
    coding: Coding = NO_FEATURES,
) -> Batch:
    """Questions not yet answered, each for a student of its own; by default a new one."""
    rows, measures = np.arange(len(item)), measures or {}
    if coding.skill_rows is not None:
        skills = skill_sets.members[skill_sets.starts[skill_set]]
        measures = {VECTOR_ROW: coding.skill_rows[skills]} | measures
    data = Encoded(
        np.arange(len(item) + 1),
        np.zeros(len(item), np.int8),
        item,
        skill_set,
        skill_sets,
        measures,
        coding=coding,
    )
    return Batch(
        data,
        rows,
        np.ones_like(rows),
        np.zeros_like(rows) if positions is None else positions,
        device,
    )
