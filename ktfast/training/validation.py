"""Checks a setting or a model's option against its type annotation, with attrs' validators."""

import json
import math
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import attrs
import numpy as np
from attrs import validators

from ktfast.errors import KtfastError
from ktfast.models.settings import Bounds

_NUMBER = validators.not_(validators.instance_of(bool))
_PLAIN: dict[Any, tuple[Any, str]] = {
    bool: (validators.instance_of(bool), "true or false"),
    int: (validators.and_(validators.instance_of(int), _NUMBER), "a whole number"),
    float: (
        validators.and_(
            validators.instance_of((int, float)),
            _NUMBER,
            validators.gt(-math.inf),
            validators.lt(math.inf),
        ),
        "a number",
    ),
    str: (validators.instance_of(str), "text"),
    NoneType: (validators.instance_of(NoneType), "None"),
}
_BOUNDS = {
    "least": (validators.ge, ", {} or more"),
    "most": (validators.le, ", up to {}"),
    "under": (validators.lt, " and under {}"),
}


def _can_be_saved(_: object, __: object, value: Any) -> None:
    json.dumps(value)


def _rule(annotation: Any) -> tuple[Any, str]:
    """A validator, and what it asks for in words."""
    if isinstance(annotation, TypeAliasType):
        return _rule(annotation.__value__)
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        rule, words = _rule(parts[0])
        for bounds in (each for each in parts[1:] if isinstance(each, Bounds)):
            for name, limit in bounds._asdict().items():
                if limit is not None:
                    rule = validators.and_(rule, _BOUNDS[name][0](limit))
                    words += _BOUNDS[name][1].format(limit)
        return rule, words
    if origin is Literal:
        return validators.in_(parts), " or ".join(map(str, parts))
    if origin in (Union, UnionType):
        rules, phrases = zip(*map(_rule, parts), strict=True)
        return validators.or_(*rules), ", or ".join(phrases)
    return _PLAIN.get(annotation, (_can_be_saved, "a value that JSON can hold"))


def takes(annotation: Any, kind: type, within: tuple[TypeAliasType, ...] = ()) -> bool:
    """Whether the annotation has a place for values of that kind. An alias may name itself."""
    if isinstance(annotation, TypeAliasType):
        return annotation not in within and takes(annotation.__value__, kind, (*within, annotation))
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return any(isinstance(each, kind) for each in parts)
    return annotation is kind or any(takes(each, kind, within) for each in parts)


def validated(name: str, value: Any, annotation: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    rule, words = _rule(annotation)
    try:
        attrs.make_class("Setting", {"value": attrs.field(validator=rule)})(value)
    except (TypeError, ValueError):
        raise KtfastError(f"{name} must be {words}; got {value!r}") from None
    if type(value) is int and takes(annotation, float) and not takes(annotation, int):
        return float(value)
    return json.loads(json.dumps(value))  # as a saved model will give it back
