"""Reads the questions and answers of live students, one or many, into a model's numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.data.coding import Feature
from ktfast.data.measures import VECTOR_ROW, dtype_of
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.errors import KtfastError, warn
from ktfast.inference.live import Answer
from ktfast.inference.trained import Trained

Id = str | int
Skills = Id | list[Id] | tuple[Id, ...] | set[Id]
Features = Mapping[str, Any]
Candidates = Iterable[Id | tuple[Id, Skills]]


def one_each(name: str, values: Any, count: int) -> list[Any]:
    """A value for each of `count` students, from that many or from one for all."""
    if not pd.api.types.is_list_like(values):
        return [values] * count
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        values = pd.Index(values)  # whose `tolist` gives times, and not integers
    is_ordered = not isinstance(values, set | Mapping)
    values = values.tolist() if hasattr(values, "tolist") else [*values]
    if not is_ordered or len(values) != count:
        raise KtfastError(
            f"{name} must be one value, or a list with one for each of {count:,} students"
        )
    return values


class Questions(NamedTuple):
    data: Encoded  # a row for each
    unseen: list[str | None]  # in words, an id that training did not see


class QuestionReader:
    def __init__(self, tracer: Trained) -> None:
        self.tracer, self.vocabulary, self.reader = tracer, tracer.vocabulary, tracer.live_reader
        self.features = {each.name: each for each in self.vocabulary.features.features}

    def _in_use(
        self, measures: Features, features: Features | None, answered: bool
    ) -> dict[str, Any]:
        """The measures and features that the model was trained with; and the time in any case."""
        used = {
            name: value
            for name, value in measures.items()
            if value is not None and (name == "time" or name in self.vocabulary.measures)
        }
        for name in features or ():
            if name not in self.features:
                raise KtfastError(f"the model has no feature {name!r}; it has {[*self.features]}")
            if not (answered or self.features[name].before):
                raise KtfastError(f"{name!r} is known only after the answer; give it to update")
        for name, each in self.features.items():
            if name not in (features or ()) and (answered or each.before):
                warn(f"the feature {name!r} was not given, so a typical value stands in")
        return used | dict(features) if features else used

    def _value(self, name: str, value: Any) -> float:
        feature: Feature | None = self.features.get(name)
        return self.reader.feature(feature, value) if feature else self.reader.measure(name, value)

    def _values(self, name: str, values: Any, count: int) -> NDArray:
        if not pd.api.types.is_list_like(values):
            return np.full(count, self._value(name, values), dtype_of(name))
        values = one_each(name, values, count)
        if name in self.features:
            return np.array([self._value(name, each) for each in values], float)
        return self.reader.measures(name, values).astype(dtype_of(name))

    def _for_model(self, measures: dict[str, Any]) -> dict[str, Any]:
        """Any model's students keep their time, but one that was trained without never sees it."""
        if "time" in measures and "time" not in self.vocabulary.measures:
            return {name: each for name, each in measures.items() if name != "time"}
        return measures

    def one(
        self, item: Any, skill: Any, measures: Features, features: Features | None, answered: bool
    ) -> tuple[Answer, float, bool]:
        """The answer, its time, and whether it has an id that training did not see."""
        values = self._in_use(measures, features, answered)
        for name, value in values.items():
            values[name] = self._value(name, value)
        number, skills, unseen = self.tracer.question(item, skill)
        if self.tracer.coding.vectors is not None:
            values[VECTOR_ROW] = self.tracer.vector_row(*self.tracer.names(item, skill))
        if unseen:
            own = " with the item's features" * (values.get(VECTOR_ROW, -1) >= 0)
            warn(f"training did not see {unseen}, so the trained stand-in is used{own}")
        answer = Answer(number, skills, self._for_model(values))
        return answer, values.get("time", np.nan), bool(unseen)

    def many(self, items: Sequence[Any], skills: Sequence[Any], kind: str) -> Questions:
        """Without outcomes or measures. `kind` is what to call them in a warning."""
        found = [*map(self.tracer.question, items, skills)]
        sets: dict[tuple[int, ...], int] = {}
        which = np.array([sets.setdefault(each[1], len(sets)) for each in found], np.int32)
        numbers = np.array([each[0] for each in found], np.int32)
        unseen = [each[2] for each in found]
        if named := [*filter(None, unseen)]:
            warn(f"{len(named):,} {kind} have an id that training did not see, as {named[0]}")
        vectors = {}
        if self.tracer.coding.vectors is not None:
            names = map(self.tracer.names, items, skills)
            vectors[VECTOR_ROW] = np.array([self.tracer.vector_row(*each) for each in names], int)
        return Questions(self._encoded(numbers, which, SkillSets.of([*sets]), vectors), unseen)

    def _encoded(
        self, items: NDArray, which: NDArray, sets: SkillSets, vectors: dict[str, NDArray]
    ) -> Encoded:
        offsets, correct = np.arange(len(items) + 1), np.zeros(len(items), np.int8)
        return Encoded(offsets, correct, items, which, sets, vectors, coding=self.tracer.coding)

    def measured(
        self, data: Encoded, measures: Features, features: Features | None, answered: bool
    ) -> tuple[Encoded, NDArray]:
        """With values that are one for all, or one each; and the times."""
        count, used = len(data.correct), self._in_use(measures, features, answered)
        values = {name: self._values(name, each, count) for name, each in used.items()}
        times = values.get("time", np.full(count, np.nan))
        return replace(data, measures=data.measures | self._for_model(values)), times

    @cached_property
    def catalogue(self) -> tuple[pd.Index, pd.DataFrame, Encoded]:
        """All that the model was trained on: the ids, their items and skills, and their numbers."""
        vocabulary = self.vocabulary
        if len(vocabulary.items):
            ids, (codes, cells) = vocabulary.items, pd.factorize(vocabulary.item_skills)
            numbers = np.arange(1, len(ids) + 1) * vocabulary.uses_items
            which, sets = codes + 1, vocabulary.skill_table(cells)
            table = _table(ids, vocabulary.item_skills)
        else:
            ids, numbers = vocabulary.skills, np.zeros(len(vocabulary.skills), int)
            which, sets = np.arange(len(ids)), SkillSets.singles(np.arange(1, len(ids) + 1))
            absent = [""] * len(ids)
            table = _table(ids, absent) if vocabulary.by_item else _table(absent, ids)
        rows = np.arange(len(ids)) if len(vocabulary.items) or vocabulary.by_item else 0 * which - 1
        vectors = self.tracer.coding.vector_rows(ids, rows)
        return ids, table, self._encoded(numbers, which, sets, vectors)

    def candidates(self, chosen: Candidates | None) -> tuple[pd.DataFrame, Encoded, NDArray]:
        """A table of their items and skills, and their rows in some data."""
        ids, table, data = self.catalogue
        if chosen is None:
            return table, data, np.arange(len(ids))
        chosen = [chosen] if isinstance(chosen, str) else [*chosen]
        if {*map(type, chosen)} <= {str, int}:
            rows = ids.get_indexer(pd.Index(chosen, dtype=str))
            if (rows >= 0).all():
                return table.take(rows), data, rows
        pairs = [each if isinstance(each, tuple) else (each, None) for each in chosen]
        items, skills = zip(*(self.tracer.names(*each) for each in pairs), strict=True)
        shown = [
            skill or self.vocabulary.usual_skills(item)
            for item, skill in zip(items, skills, strict=True)
        ]
        data, _ = self.many([each[0] for each in pairs], [each[1] for each in pairs], "candidates")
        return _table(items, shown), data, np.arange(len(pairs))


def _table(items: Any, skills: Any) -> pd.DataFrame:
    table = pd.DataFrame({"item": items, "skill": skills}, dtype=str)
    return table.mask(table == "")
