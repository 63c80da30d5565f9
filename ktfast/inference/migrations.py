"""Brings what was saved in formats 1 and 2 up to format 3, with the same predictions."""

import re
import struct
from collections import Counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from ktfast.data.readers import skills
from ktfast.models.base import Model
from ktfast.models.plus.model import ITEM_GAIN, DeepIrtPlus
from ktfast.models.state import State
from ktfast.ops.kernels.backends import cpu_kernels

# For each table that an older state may have: which of its cells were never written.
_UNPRACTISED = {
    "tally": lambda cells: np.isnan(cells[:, -1]),
    "odds": lambda cells: cells[:, 0] < -1e29,
    "ability": lambda cells: (cells == [0, 1]).all(1),
    "ratings": lambda cells: cells[:, 1] == 0,
}
# Format 2 spells the id 100.0 as 100, also among joined skills and in a joined item.
_WHOLE_NUMBER = re.compile(r"(?:^|(?<=~~)|(?<= / ))(-?(?:0|[1-9][0-9]*))\.0+(?=$|~~| / )")


def _respelt(name: str) -> str:
    return _WHOLE_NUMBER.sub(r"\1", name)


def distinct_ids(names: list[str]) -> list[str]:
    """Where both spellings are there, the plain one serves for both."""
    counts = Counter(map(_respelt, names))
    return [plain if counts[plain := _respelt(name)] == 1 else name for name in names]


def vocabulary(saved: dict[str, Any]) -> dict[str, Any]:
    return saved | {
        "skills": distinct_ids(saved["skills"]),
        "items": distinct_ids(saved["items"]),
        "item_skills": [*map(_respelt, saved["item_skills"])],
    }


def reading(saved_vocabulary: dict[str, Any]) -> dict[str, Any]:
    """Format 1 saved none. Its skills may be lists that were kept whole, such as `1;2`, and its
    response times were in seconds unless their column's name had `ms` as a word."""
    names = [] if saved_vocabulary["by_item"] else saved_vocabulary["skills"]
    kept_whole = {"skill_separator": "~~"} if skills.find_separator(names) else {}
    return kept_whole | {"unnamed_response_time_unit": "s"}


def weights(model: Model, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 3 gave deep-irt-plus more inputs, whose weights are zero in an older one."""
    if not isinstance(model, DeepIrtPlus):
        return saved
    # Format 1 took each skill's number as its mark. The other new buffers start as no change.
    added = model.state_dict() | {"marks": torch.arange(len(saved["of_skills"]))}
    changed = {"of_items": pad(saved["of_items"], (0, 1))}
    if "item_own" in saved:
        changed["item_own"] = saved["item_own"][: saved["places"].max() + 1] / ITEM_GAIN
    for name in "from_context.weight", "shortcut.weight":
        # The older columns come first, in their order, and the user's own features last.
        old, older = saved[name], saved[name].shape[1] - model.sizes.features
        gap = torch.zeros(len(old), len(model.context.names) - older)
        changed[name] = torch.cat([old[:, :older], gap, old[:, older:]], 1)
    return added | saved | changed


def student(model: Model, saved: dict[str, Tensor], skills: int) -> tuple[State, bytes]:
    """One student's state, and the ledger of their counts of answers if the model kept any.

    Before format 3 a state had a cell for every skill, and skill k had cell k % 8192.
    """
    initial = model.initial_state()
    state = {
        name: saved[name].to(like.device, copy=True)
        for name, like in initial.items()
        if isinstance(like, Tensor) and name in saved
    }
    if not any(isinstance(each, list) for each in initial.values()):
        return state, b""
    (name,) = saved.keys() & _UNPRACTISED.keys()
    table = saved[name][0].double().numpy()
    table = table[:, None] if table.ndim == 1 else table
    if name == "ratings":
        table, state["overall"] = table[:-1], torch.from_numpy(table[-1:].copy())
    by_skill = table[np.arange(skills if len(table) > 1 else 1) % len(table)]
    keys = np.flatnonzero(~_UNPRACTISED[name](by_skill))
    values, practised = by_skill[keys], b""
    if name == "tally":
        practised = _ledger(
            keys, np.column_stack([values[:, :2].sum(1), np.full(len(keys), np.nan)])
        )
    if not isinstance(model, DeepIrtPlus):
        return state | {name: [_ledger(keys, values)]}, practised

    clock = saved["clock"].item()
    tries = [0, 0] if np.isnan(clock) else table[:, :2].sum(0).tolist()
    overall = cpu_kernels.record_of(0, clock, [*tries, *saved["surprise"][0].tolist()])
    records = (
        cpu_kernels.record_of(2 * key, when, sums)
        for key, (*sums, when) in zip(keys.tolist(), values.tolist(), strict=True)
    )
    latest = struct.pack("=dffd", *saved["last"][0].tolist(), 0)
    return state | {"student": [overall + latest], "ledger": [b"".join(records)]}, practised


def _ledger(keys: NDArray, values: NDArray) -> bytes:
    return cpu_kernels.store([b""], 0 * keys, keys, values)[0]
