"""Shows the fields of `Settings` as keywords of the calls that train."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_type_hints

from ktfast.data.options import docstring_entry
from ktfast.models.settings import Settings

_REST = "    **settings:"


def takes_settings[Call: Callable[..., Any]](call: Call) -> Call:
    """Spells `**settings` out in the signature and the docstring's Args, for `help` and notebooks.

    The call itself is left alone, so it still gets only the settings that were given.
    """
    types = get_type_hints(Settings, localns={"Model": object})
    settings = [
        (each.name, types[each.name], each.default, each.metadata["help"])
        for each in fields(Settings)
        if each.metadata
    ]
    settings.append(("preset", str | None, None, "a named set of the model's options"))

    signature = inspect.signature(call)
    *own, rest = signature.parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, kind, default, _ in settings
    ]
    call.__signature__ = signature.replace(parameters=[*own, *added, rest])  # type: ignore[attr-defined]

    entries = "".join(docstring_entry(name, text) + "\n" for name, _, _, text in settings)
    call.__doc__ = (inspect.getdoc(call) or "").replace(_REST, entries + _REST)
    return call
