"""Decides which format a header belongs to, and which columns may play which role."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from ktfast.data.options import ROLES, ReadOptions, flag
from ktfast.data.readers.formats import (
    FORMATS,
    LAST_RESORTS,
    PYKT_SIGNATURE,
    USUAL_NAMES,
    Format,
    key,
)
from ktfast.data.readers.reading import Reading
from ktfast.errors import KtfastError

HEAD_LINES = 30  # how far down a header may be
Candidates = dict[str, list[list[int]]]  # by role, best first; each is the positions of columns


def listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(map(repr, every[:40])) + ", ..." * (len(every) > 40)


def _unnumbered(header: Sequence[str]) -> list[str]:
    """pandas renames a repeated column `KC` to `KC.1`."""
    names = [name.strip() for name in header]
    present = set(names)
    bases = [re.sub(r"\.\d+$", "", name) if "." in name else name for name in names]
    return [base if base in present else name for name, base in zip(names, bases, strict=True)]


def keys(header: Sequence[str]) -> list[str]:
    return [*map(key, _unnumbered(header))]


def recognise(header: Sequence[str]) -> Format:
    present = set(keys(header))
    return next(each for each in FORMATS if present.issuperset(each.signature.split()))


def is_pykt(header: Sequence[str]) -> bool:
    return PYKT_SIGNATURE.issubset(map(key, header))


def _each_present(header_keys: list[str], names: str) -> Iterator[list[int]]:
    present = set(header_keys)
    for name in names.split():
        if "*" in name:
            matches = [
                each for each in header_keys if fnmatchcase(each, name) and "category" not in each
            ]
            name = min(
                matches,
                key=lambda each: (each == LAST_RESORTS[1], each in LAST_RESORTS),
                default=name,
            )
        if present.issuperset(parts := name.split("+")):
            yield [i for part in parts for i, each in enumerate(header_keys) if each == part]


def find(header: Sequence[str], names: str) -> list[int]:
    """The positions of the first of `names` that is there. A repeated column gives several."""
    return next(_each_present(keys(header), names), [])


def find_named(header: Sequence[str], name: str) -> list[int]:
    for spelt in _unnumbered(header), map(str.strip, header):
        if exact := [i for i, each in enumerate(spelt) if each == name]:
            return exact
    return find(header, key(name))


def named(options: ReadOptions, role: str) -> list[str] | None:
    """None if the option was not given, and no names if the role is to be left out."""
    names = getattr(options, role)
    if names is None:
        return None
    return [
        str(name) for name in ([names] if isinstance(names, (str, int)) else names) if name != ""
    ]


def _taken(chosen: dict[str, list[int]]) -> set[int]:
    """A column that tells the bundles, such as the time, keeps its own role as well."""
    return {i for role, positions in chosen.items() if role != "bundle" for i in positions}


def _stated(header: Sequence[str], reading: Reading) -> dict[str, list[int]]:
    """The columns that the user named, and then the saved ones that this header has."""

    def positions(names: list[str]) -> list[int]:
        return list(dict.fromkeys(i for name in names for i in find_named(header, name)))

    options, saved = reading.options, reading.saved_columns
    given = {role: names for role in ROLES if (names := named(options, role)) is not None}
    stated = {role: positions(names) for role, names in given.items()}
    moved = _taken({role: stated[role] for role in given if given[role] != saved.get(role)})
    for role, names in saved.items():
        there = all(find_named(header, name) for name in names)
        if role not in given and there and moved.isdisjoint(positions(names)):
            stated[role] = positions(names)
    return stated


def match(header: Sequence[str], reading: Reading, layout: Format | None = None) -> Candidates:
    """The candidates for each role that has any. A stated column is a candidate for no other."""
    layout, stated = layout or recognise(header), _stated(header, reading)
    taken = _taken(stated)
    free = ["" if i in taken else name for i, name in enumerate(keys(header))]
    found = {
        role: [stated[role]] * bool(stated[role])
        if role in stated
        else [*_each_present(free, layout.columns.get(role, USUAL_NAMES[role]))]
        for role in ROLES
    }
    # An outcome comes from a column of its own, or from an answer and its key.
    marks_answers = not reading.options.correct and (stated.get("answer") or not found["correct"])
    for role in ("correct",) if marks_answers and found["answer"] else ("answer", "key"):
        found[role] = []
    return {role: candidates for role, candidates in found.items() if candidates}


def choose(header: Sequence[str], reading: Reading, layout: Format, source: str) -> Candidates:
    """`match`, or an error that says what is missing."""
    for role in ROLES:
        for name in named(reading.options, role) or ():
            if not find_named(header, name):
                raise KtfastError(
                    f"{source} has no column {name!r} for {flag(role)}; it has "
                    f"{listed(filter(None, header))}"
                )
    found = match(header, reading, layout)
    outcome = ("key",) if "answer" in found else ("correct",)
    advice = {
        "correct": ", or the student's choice and the right one with --answer and --key",
        "key": ", or add a table that has it with --metadata",
    }
    for roles in ("student",), outcome, ("item", "skill"):
        is_optional = roles == ("correct",) and reading.keeps_questions
        if not (is_optional or found.keys() & set(roles)):
            raise KtfastError(
                f"{source} has no {' or '.join(roles)} column that ktfast recognises; name it with "
                f"{' or '.join(map(flag, roles))}{advice.get(roles[0], '')}. Its columns are "
                f"{listed(filter(None, header))}"
            )
    header_keys = keys(header)
    for role, (positions, *_) in found.items():
        if role != "skill" and len({header_keys[i] for i in positions}) < len(positions):
            raise KtfastError(
                f"{source} has more than one column {header[positions[0]]!r}; rename or remove one"
            )
    return found


def header_score(cells: Sequence[str], reading: Reading) -> int:
    """How many roles a row would fill as the header."""
    if len(cells) < 2 or not re.search(r"[^\W\d]{2}|[^\x00-\x7f]|\b[^\W\d]\b", "".join(cells)):
        return 0
    return len(match(cells, reading)) + 2 * is_pykt(cells)


def best_header(rows: Sequence[Sequence[str]], reading: Reading) -> int:
    """The first row that names most roles; failing two roles, the first of the fullest."""
    scores = [header_score(row, reading) for row in rows]
    if max(scores) < 2:  # a matrix may leave its corner blank
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        scores = [
            count + (count > 1 and not row[0].strip())
            for count, row in zip(filled, rows, strict=True)
        ]
    return scores.index(max(scores))
