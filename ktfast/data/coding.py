"""Turns features and items' vectors into a model's inputs, on the training students' scale.

Every input is centred, so zeros stand for a typical answer wherever a value is not given.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.data.item_vectors import ItemVectors
from ktfast.data.log import Log, compact
from ktfast.data.measures import VECTOR_ROW
from ktfast.errors import KtfastError

MOST_DEVIATIONS = 5.0  # a number that is further from the mean is cut back to this
MOST_LEVELS, FEWEST_ANSWERS = 100, 5  # which categories get an input of their own


def _scale_of(values: NDArray) -> tuple[NDArray, NDArray]:
    """Each column's mean, and 1 over its deviation; or 0 for a column that never varies."""
    known = np.ma.masked_invalid(values.astype(np.float64))
    mean, deviation = known.mean(0).filled(0), known.std(0).filled(0)
    varies = deviation > 1e-12 * np.abs(mean)
    return mean, varies / np.where(varies, deviation, 1)


def _scaled(values: NDArray, mean: Any, factor: Any) -> NDArray:
    return np.nan_to_num((values - mean) * factor).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


@dataclass(frozen=True)
class Feature:
    """A number gives two inputs: its standard score, and whether it is missing. A category gives
    one for each level, one for a missing value, and one for all other values.

    An input that was the same for every training answer stays zero, as its weights are untrained.
    """

    name: str
    before: bool
    shares: list[float]  # the training mean of each input that is 0 or 1
    levels: list[str] | None = None  # None for a number
    mean: float = 0.0
    factor: float = 0.0

    @classmethod
    def of(cls, name: str, before: bool, values: Any) -> "Feature":
        if not isinstance(values, pd.Categorical):
            mean, factor = _scale_of(values[:, None])
            return cls(
                name, before, [float(np.isnan(values).mean())], None, mean.item(), factor.item()
            )
        counts = compact(values).value_counts().sort_values(ascending=False, kind="stable")
        levels = counts.index[counts >= FEWEST_ANSWERS][:MOST_LEVELS].tolist()
        numbers = cls(name, before, [], levels).numbered(values).astype(np.int64)
        shares = np.bincount(numbers, minlength=len(levels) + 2) / len(values)
        return cls(name, before, shares.tolist(), levels)

    @property
    def width(self) -> int:
        return len(self.shares) + (self.levels is None)

    @cached_property
    def _level_numbers(self) -> dict[str, int]:
        return {level: number for number, level in enumerate([*(self.levels or ()), ""])}

    def number_of(self, level: str) -> float:
        """A category's number, where "" is a missing value."""
        return float(self._level_numbers.get(level, len(self._level_numbers)))

    def numbered(self, values: Any) -> NDArray[np.float64]:
        """A log's values, as `inputs` takes them."""
        if isinstance(values, pd.Categorical) != (self.levels is not None):
            if pd.isna(values).all():
                return np.full(
                    len(values), self.number_of("") if self.levels is not None else np.nan
                )
            kind = "numbers" if self.levels is None else "categories"
            raise KtfastError(
                f"the model was trained with {kind} in the feature {self.name!r}, but this log was "
                "read otherwise; read it with tracer.read"
            )
        if self.levels is None:
            return values
        return np.array([*map(self.number_of, [*values.categories, ""])])[values.codes]

    def inputs(self, numbers: NDArray) -> NDArray:
        """`[L, width]`"""
        shares, column = np.array(self.shares), numbers[:, None]
        flags = np.isnan(column) if self.levels is None else column == np.arange(len(shares))
        centred = (flags - shares) * ((shares > 0) & (shares < 1))
        if self.levels is not None:
            return centred
        return np.hstack([_scaled(column, self.mean, self.factor), centred])


@dataclass(frozen=True, eq=False)
class Coding:
    """All of a model's features, and its items' vectors with the scale of each column."""

    features: tuple[Feature, ...] = ()
    vectors: ItemVectors | None = None
    mean: tuple[float, ...] = ()
    factor: tuple[float, ...] = ()
    skill_rows: NDArray | None = None  # each skill's row of `vectors`, where items are the skills

    def __deepcopy__(self, memo: Any) -> "Coding":
        return self  # it never changes, and copies of a model would each hold the table

    @classmethod
    def of(cls, log: Log) -> "Coding":
        features = tuple(
            Feature.of(name, each.before, log.measures[name]) for name, each in log.features.items()
        )
        if log.item_vectors is None or log.item is None:
            return cls(features)
        rows = log.item_vectors.rows_of(compact(log.item).categories)
        if (rows < 0).all():
            raise KtfastError("no item that the training students answered has item features")
        mean, factor = _scale_of(log.item_vectors.values[rows[rows >= 0]])
        return cls(features, log.item_vectors, tuple(mean.tolist()), tuple(factor.tolist()))

    def width(self, before: bool) -> int:
        return sum(each.width for each in self.features if each.before == before)

    @cached_property
    def table(self) -> NDArray[np.float32]:
        """The scaled vectors, and then a row of zeros for items that have none."""
        table = np.zeros((1, len(self.mean)), np.float32)
        if self.vectors is None:
            return table
        return np.vstack([_scaled(self.vectors.values, self.mean, self.factor), table], dtype="f4")

    def with_vectors(self, later: ItemVectors | None) -> "Coding":
        """With a later table's new items, on the same scale."""
        if self.vectors is None or later is None:
            return self
        vectors = self.vectors.extended(later)
        return self if vectors is self.vectors else replace(self, vectors=vectors)

    def additions(self, log: Log) -> list[str]:
        """In words, what the log has and the model has no weights for."""
        known = {each.name for each in self.features}
        added = [f"the feature {name!r}" for name in log.features if name not in known]
        if log.item_vectors is not None and self.vectors is None:
            added.append("item features")
        return added

    def vector_rows(self, items: pd.Index, codes: NDArray) -> dict[str, NDArray]:
        """The measure VECTOR_ROW of `items[codes]`, where -1 is no item; if there are vectors."""
        if self.vectors is None:
            return {}
        return {VECTOR_ROW: np.append(self.vectors.rows_of(items), np.int32(-1))[codes]}

    def measures(self, log: Log) -> dict[str, NDArray]:
        """Those of the features that the log has, and its items' rows."""
        found = {} if log.item is None else self.vector_rows(log.item.categories, log.item.codes)
        for each in self.features:
            if each.name not in log.features:
                continue
            if each.before and not log.features[each.name].before:
                raise KtfastError(
                    f"the model uses {each.name!r} before each answer, but this log declares it "
                    "as known only afterwards, so the predictions would leak; train a new model"
                )
            found[each.name] = each.numbered(log.measures[each.name])
        return found

    def to_json(self) -> dict[str, Any]:
        """Empty for a model without either."""
        saved: dict[str, Any] = {}
        if self.features:
            saved["features"] = [*map(asdict, self.features)]
        if self.vectors is not None:
            scale = {"mean": self.mean, "factor": self.factor}
            saved["item_features"] = self.vectors.to_json() | scale
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Coding":
        features = tuple(Feature(**each) for each in saved.get("features", ()))
        if (table := saved.get("item_features")) is None:
            return cls(features)
        vectors = ItemVectors.from_json(table)
        return cls(features, vectors, tuple(table["mean"]), tuple(table["factor"]))


NO_FEATURES = Coding()
