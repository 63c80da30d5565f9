"""Decides which format a header belongs to, and which columns play which role."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ktfast.data.formats import FORMATS, LAST_RESORTS, USUAL_NAMES, Format, key
from ktfast.data.options import ROLES, ReadOptions, flag
from ktfast.errors import KtfastError


def recognise(header: Sequence[str]) -> Format:
    keys = {key(name) for name in header}
    return next(each for each in FORMATS if keys.issuperset(each.signature.split()))


def find(header: Sequence[str], names: str) -> list[int]:
    """The positions of the first of `names` that is there. A repeated column gives several."""
    keys = [key(name) for name in header]
    for name in names.split():
        if "*" in name:
            matches = [each for each in keys if fnmatchcase(each, name) and "category" not in each]
            name = min(
                matches,
                key=lambda each: (each == LAST_RESORTS[1], each in LAST_RESORTS),
                default=name,
            )
        if all(part in keys for part in name.split("+")):
            return [i for part in name.split("+") for i, each in enumerate(keys) if each == part]
    return []


def _named(options: ReadOptions, role: str) -> list[str] | None:
    names = getattr(options, role)
    if names is None:
        return None
    return [
        str(name) for name in ([names] if isinstance(names, (str, int)) else names) if name != ""
    ]


def _find_named(header: Sequence[str], name: str) -> list[int]:
    exact = [i for i, each in enumerate(header) if each.strip() == str(name)]
    return exact or find(header, key(name))


def match(header: Sequence[str], options: ReadOptions) -> dict[str, list[int]]:
    """The columns for each role that has any. Those the user named play no other role."""
    layout, chosen = recognise(header), {}
    for role in ROLES:
        if names := _named(options, role):
            chosen[role] = [i for name in names for i in _find_named(header, name)]
    free = [
        "" if any(i in each for each in chosen.values()) else name for i, name in enumerate(header)
    ]
    for role in ROLES:
        if _named(options, role) is None:
            chosen[role] = find(free, layout.columns.get(role, USUAL_NAMES[role]))
    return {role: chosen[role] for role in ROLES if chosen.get(role)}


def choose(header: Sequence[str], options: ReadOptions, source: str) -> dict[str, list[int]]:
    """`match`, or an error that says what is missing."""
    listed = ", ".join(repr(name) for name in header[:40])
    for role in ROLES:
        for name in _named(options, role) or ():
            if not _find_named(header, name):
                raise KtfastError(
                    f"{source} has no column {name!r} for {flag(role)}; it has {listed}"
                )
    chosen = match(header, options)
    for roles in ("student",), ("correct",), ("item", "skill"):
        if not chosen.keys() & set(roles):
            raise KtfastError(
                f"{source} has no {' or '.join(roles)} column that ktfast recognises; name it with "
                f"{' or '.join(map(flag, roles))}. Its columns are {listed}"
            )
    for role, positions in chosen.items():
        keys = [key(header[i]) for i in positions]
        if role != "skill" and len(set(keys)) < len(keys):
            raise KtfastError(
                f"{source} has more than one column {header[positions[0]]!r}; rename or remove one"
            )
    return chosen
