"""A table with a vector for each item, such as an embedding of its text."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.errors import KtfastError

ROUNDING = 0.01  # of a column's largest value: how far two copies of one vector may differ


@dataclass(frozen=True, eq=False)
class ItemVectors:
    items: pd.Index
    columns: tuple[str, ...]
    values: NDArray[np.float32]  # [items, columns], NaN where unknown

    def rows_of(self, items: pd.Index) -> NDArray[np.int32]:
        """-1 for an item that has none."""
        return self.items.get_indexer(items).astype(np.int32)

    @cached_property
    def row_numbers(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.items.tolist())}

    def extended(self, later: "ItemVectors") -> "ItemVectors":
        """With the later table's new items after these, whose rows stay."""
        if later is self:
            return self
        if differing := sorted({*self.columns} ^ {*later.columns}):
            raise KtfastError(
                f"the model's item features have {len(self.columns):,} columns and this table has "
                f"{len(later.columns):,}, and only one of them has {differing[0]!r}"
            )
        values = later.values[:, pd.Index(later.columns).get_indexer(self.columns)]
        rows = self.rows_of(later.items)
        new = rows < 0
        slack = ROUNDING * np.nan_to_num(np.abs(self.values)).max(0)
        same = np.isclose(values[~new], self.values[rows[~new]], 0, slack, equal_nan=True).all(1)
        if not same.all():
            raise KtfastError(
                f"the item {later.items[~new][same.argmin()]!r} has another vector in this table "
                "than in the model's; leave it out if its text has changed, or train a new model "
                "if the vectors were made in another way"
            )
        if not new.any():
            return self
        items = self.items.append(later.items[new])
        return ItemVectors(items, self.columns, np.vstack([self.values, values[new]]))

    def to_json(self) -> dict[str, Any]:
        packed = base64.b64encode(self.values.astype("<f4").tobytes()).decode()
        return {"items": self.items.tolist(), "columns": self.columns, "float32": packed}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "ItemVectors":
        items = pd.Index(saved["items"], dtype=str)
        values = np.frombuffer(base64.b64decode(saved["float32"]), "<f4")
        return cls(items, tuple(saved["columns"]), values.reshape(len(items), -1))
