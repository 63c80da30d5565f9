"""Splits cells that hold several skills, and gives each set of skills one spelling."""

import re
from collections import Counter
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ktfast.data.log import SKILL_JOINER
from ktfast.data.readers import values

LISTS = "[]"  # in place of a separator: cells such as [1, 2] or ['a', 'b']
_MEMBER = r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?(?![\d.])"""
_LIST = re.compile(rf"\[\s*(?:(?:{_MEMBER})(?:\s*,\s*|\s+|(?=\])))*\]")
_WHOLE_NUMBER = re.compile(values.WHOLE_NUMBER)


def plain_id(name: str) -> str:
    """What `values.text` makes of one cell."""
    name = name.strip()
    whole = "." in name and _WHOLE_NUMBER.match(name)
    return whole[1] if whole else name


def _parts(cell: str, separator: str | None) -> list[str]:
    if separator == LISTS:
        if _LIST.fullmatch(cell):
            return [each.strip("'\"") for each in re.findall(_MEMBER, cell)]
    elif separator:
        return cell.split(separator)
    return [cell]


def skill_set(cell: str, separator: str | None = None) -> str:
    """The one spelling of a cell's skills."""
    parts = {
        plain_id(part) for each in cell.split(SKILL_JOINER) for part in _parts(each, separator)
    }
    return SKILL_JOINER.join(sorted(parts - {""}))


def skill_sets(ids: pd.Categorical, separator: str | None = None) -> pd.Categorical:
    if separator in (None, SKILL_JOINER) and not ids.categories.str.contains(SKILL_JOINER).any():
        return ids
    return values.rename(ids, [skill_set(cell, separator) for cell in ids.categories])


def gathered(skills: pd.Categorical, owners: NDArray, count: int) -> pd.Categorical:
    """For each of `count` owners, the skills of all its rows as one set."""
    rows = np.flatnonzero(skills.codes >= 0)
    rows = rows[np.argsort(owners[rows], kind="stable")]
    offsets = np.append(0, np.bincount(owners[rows], minlength=count).cumsum())
    members = pa.array(skills.categories, pa.large_string()).take(skills.codes[rows])
    return skill_sets(
        values.text(pa.chunked_array([pa.LargeListArray.from_arrays(offsets, members)]))
    )


def find_separator(cells: list[str], between_numbers: str = "") -> str | None:
    """What the distinct cells show to be between skills; None if no cell could be a list.

    A name may hold a comma or a semicolon, so most such cells must be made of parts that occur
    elsewhere too, or all of them of whole numbers.
    """
    if cells and all(map(_LIST.fullmatch, cells)):
        return LISTS
    found = None
    for separator in ";|, " + between_numbers:
        split = [[part.strip() for part in cell.split(separator) if part.strip()] for cell in cells]
        lists = [parts for parts in split if len(parts) > 1]
        numeric = all(plain_id(part).isdecimal() for parts in lists for part in parts)
        if not lists or (separator not in ";|," and not numeric):
            continue
        known = set(cells)
        if separator in ";|":  # names share parts around a comma, as in "Find X, any form"
            known |= {part for part, count in Counter(chain(*split)).items() if count > 1}
        plainly_numbers = numeric and separator in ";|" + between_numbers
        if plainly_numbers or 2 * sum(map(known.issuperset, lists)) >= len(lists):
            return separator
        found = SKILL_JOINER
    return found
