"""Brings what was saved in format 1 up to format 2, with the same predictions."""

import re
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ktfast.data.readers import skills

# Format 2 spells the id 100.0 as 100, also among joined skills and in a joined item.
_WHOLE_NUMBER = re.compile(r"(?:^|(?<=~~)|(?<= / ))(-?(?:0|[1-9][0-9]*))\.0+(?=$|~~| / )")


def _respelt(name: str) -> str:
    return _WHOLE_NUMBER.sub(r"\1", name)


def _distinct_ids(names: list[str]) -> list[str]:
    """Where both spellings are there, the plain one serves for both."""
    counts = Counter(map(_respelt, names))
    return [plain if counts[plain := _respelt(name)] == 1 else name for name in names]


def vocabulary(saved: dict[str, Any]) -> dict[str, Any]:
    return saved | {
        "skills": _distinct_ids(saved["skills"]),
        "items": _distinct_ids(saved["items"]),
        "item_skills": [*map(_respelt, saved["item_skills"])],
    }


def students(facts: dict[str, Any]) -> dict[str, Any]:
    """`facts` are those of student states, or of a checkpoint, which names no students."""
    listed = facts.get("students", [])
    names = _distinct_ids([name for name, *_ in listed])
    return facts | {
        "students": [[name, *each[1:]] for name, each in zip(names, listed, strict=True)]
    }


def reading(saved_vocabulary: dict[str, Any]) -> dict[str, Any]:
    """Format 1 saved none. Its skills may be lists that were kept whole, such as `1;2`, and its
    response times were in seconds unless their column's name had `ms` as a word."""
    names = [] if saved_vocabulary["by_item"] else saved_vocabulary["skills"]
    kept_whole = {"skill_separator": "~~"} if skills.find_separator(names) else {}
    return kept_whole | {"unnamed_response_time_unit": "s"}


def tensors(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """A deep-irt-plus of format 1 took each skill's number as its mark."""
    return saved | {
        name.replace("of_skills", "marks"): torch.arange(len(each))
        for name, each in saved.items()
        if name.split("/")[-1] == "of_skills"
    }
