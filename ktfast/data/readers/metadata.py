"""Adds another table's columns to a log's: items' skills, a Q-matrix, an answer key, or dates."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ktfast.data.readers import columns, skills, values
from ktfast.data.readers.formats import USUAL_NAMES, Format, key
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.table import Columns, Table, holding
from ktfast.errors import KtfastError

_ROW_NUMBERS = ("id", "row", "rowid", "index", "unnamed0")  # each table may have its own
_FLAGS = {"0": False, "false": False, "1": True, "true": True}
Pairs = list[tuple[int, int]]  # the log's column, and the metadata's


def _named_keys(table: Table, metadata: Table, reading: Reading) -> Pairs:
    pairs = []
    for each in reading.options.join_on:
        ours, _, theirs = each.partition("=")
        here = columns.find_named(table.header, ours)
        if not here:
            raise KtfastError(f"{table.name} has no column {ours!r} for --join-on")
        pairs += [(here[0], i) for i in columns.find_named(metadata.header, theirs or ours)[:1]]
    return pairs


def _keys(table: Table, metadata: Table, layout: Format, reading: Reading) -> Pairs:
    """The columns named; or the shared item and student; or else the only one that is shared."""
    if named := _named_keys(table, metadata, reading):
        return named
    ours = columns.keys(table.header)
    theirs = [layout.metadata_keys.get(name, name) for name in columns.keys(metadata.header)]
    shared = [(ours.index(name), i) for i, name in enumerate(theirs) if name and name in ours]
    roles = columns.match(table.header, reading, layout)
    ids = {i for role in ("item", "student") for each in roles.get(role, ()) for i in each}
    if by_id := [pair for pair in shared if pair[0] in ids]:
        return by_id
    their_item = columns.find(metadata.header, USUAL_NAMES["item"]) or [0] * (theirs[0] == "")
    if their_item and len(roles.get("item", [[]])[0]) == 1:
        return [(roles["item"][0][0], their_item[0])]
    if len(shared) == 1 and theirs[shared[0][1]] not in _ROW_NUMBERS:
        return shared
    names = columns.listed([metadata.header[i] for _, i in shared])
    raise KtfastError(
        f"{metadata.name} shares {'only ' + names if shared else 'no column'} with {table.name}, "
        "which does not show how to join them; pass --join-on COLUMN, or --join-on LOG=METADATA"
    )


def _from_q_matrix(metadata: Table, item: int) -> Table | None:
    """Each item's skills, if every other column is a skill with 0 or 1 under it."""
    others = [i for i, name in enumerate(metadata.header) if i != item and name.strip()]
    if len(others) < 2 or columns.find(metadata.header, USUAL_NAMES["skill"]):
        return None
    cells = metadata.read_all()
    names: list[list[str]] = [[] for _ in range(len(cells[item]))]
    for i in others:
        flags = values.text(cells[i])
        spelt = flags.categories.str.lower()
        if not spelt.isin(_FLAGS).all():
            return None
        for row in np.flatnonzero(values.marked(flags, np.array(spelt.map(_FLAGS), bool))):
            names[row].append(metadata.header[i])
    sets = pa.chunked_array([names], pa.list_(pa.string()))
    return holding(metadata, {metadata.header[item]: cells[item], "skill": sets})


def _ids(cells: Columns, positions: list[int]) -> pd.Categorical:
    return values.join([values.text(cells[i]) for i in positions], values.ITEM_JOINER)


def _for_each_key(
    metadata: Table, position: int, cells: pa.ChunkedArray, known: pd.Categorical, is_skill: bool
) -> pa.ChunkedArray:
    """The column's value for each category of `known`. A key's several skills are joined."""
    listed = np.flatnonzero(known.codes >= 0)
    last = np.zeros(len(known.categories), np.int64)
    last[known.codes[listed]] = listed
    if len(listed) == len(last):
        return cells.take(last)
    found = values.text(cells)
    clash = found.codes[listed] != found.codes[last[known.codes[listed]]]
    if not clash.any():
        return cells.take(last)
    if is_skill:
        return values.as_cells(skills.gathered(found[listed], known.codes[listed], len(last)))
    row = int(listed[clash.argmax()])
    raise KtfastError(
        f"{metadata.place(row)}: {known[row]!r} is listed again with another "
        f"{metadata.header[position]!r}; keep one row for it, or name another key with --join-on"
    )


def _look_up(table: Table, metadata: Table, wanted: pd.Categorical, known: pd.Index) -> NDArray:
    """Each row's place in `known`, or -1."""
    places = known.get_indexer(wanted.categories)
    if len(places) and (places < 0).all():
        raise KtfastError(
            f"no row of {table.name} matches one of {metadata.name}: its keys are like "
            f"{columns.listed(wanted.categories[:3])}, and theirs {columns.listed(known[:3])}; "
            "spell them alike, or name other columns with --join-on"
        )
    if unmatched := int(values.marked(wanted, places < 0).sum()):
        table.notes.append(
            f"{unmatched:,} rows, such as those of {wanted.categories[places < 0][0]!r}, have no "
            f"match in {metadata.name}"
        )
    return np.append(places, -1)[wanted.codes]


def joined(table: Table, metadata: Table, layout: Format, reading: Reading) -> tuple[Table, str]:
    """`table` with the metadata's other columns after its own, and the key in words."""
    ours, theirs = map(list, zip(*_keys(table, metadata, layout, reading), strict=True))
    names = [(table.header[i], metadata.header[j]) for i, j in zip(ours, theirs, strict=True)]
    described = " + ".join(a if key(a) == key(b) else f"{a} = {b}" for a, b in names)
    by_item = ours in columns.match(table.header, reading, layout).get("item", ())
    if by_item and len(theirs) == 1 and (q_matrix := _from_q_matrix(metadata, theirs[0])):
        metadata, theirs = q_matrix, [0]
    width, taken = len(table.header), set(columns.keys(table.header))
    header = table.header + [
        "" if i in theirs or key(name) in taken else name for i, name in enumerate(metadata.header)
    ]
    of_skills = {
        i for each in columns.match(header, reading, layout).get("skill", ()) for i in each
    }

    def read(positions: Collection[int], varied: Collection[int]) -> Columns:
        own = [i for i in positions if i < width]
        extra = [i - width for i in positions if i >= width]
        if not extra:
            table.notes.append(f"{metadata.name} adds no column that is used")
            return table.read(own, varied)
        cells = table.read(sorted({*own, *ours}), varied)
        added = metadata.read([*theirs, *extra], [*theirs, *extra])
        known = _ids(added, theirs)
        places = _look_up(table, metadata, _ids(cells, ours), known.categories)
        for i in extra:
            column = _for_each_key(metadata, i, added[i], known, i + width in of_skills)
            if i + width not in varied:
                column = values.as_cells(values.text(column))
            cells[i + width] = pc.take(column, pa.array(places, mask=places < 0))
        return cells

    return replace(table, header=header, read=read), described
