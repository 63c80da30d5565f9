"""Writes docs/reference.md from the docstrings of the public names."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from docstring_parser import google

import ktfast

PAGE = Path(__file__).parents[1] / "docs/reference.md"
HEADER = """# Reference

`scripts/reference.py` makes this page from the docstrings, and tests run every example. In them,
`answers` is a DataFrame of 60 simulated students, and `tracer` is a model that was fitted on it.
"""
# For each module, its public names; and for each class, its public methods.
MODULES = {
    "ktfast": [name for name in ktfast.__all__ if not inspect.ismodule(getattr(ktfast, name))],
    "ktfast.nn": ["KeyValueMemory", "HyperMemory"],
    "ktfast.ops": [name for name in ktfast.ops.__all__ if name != "reference"],
    "ktfast.plots": ktfast.plots.__all__,
    "ktfast.pykt": ["install", "DKVMN", "DeepIRT", "AKT"],
}
METHODS = {
    "Tracer": "predict probabilities evaluate mastery difficulty report student advance "
    "predict_each update_each save_students load_students save read with_options",
    "Student": "predict update rank mastery recommend to_bytes save",
    "Comparison": "to_markdown to_latex to_csv figure save",
    "Dataset": "padded packed",
    "Log": "take to_frame summary",
    "Model": "initial_state forward prepare presets",
    "Batch": "per_skills per_outcome per_item once measure tensor tensors",
    "KeyValueMemory": "forward",
    "HyperMemory": "forward",
}
# The calls that share many keywords with one of these leave the list to it.
LISTED_UNDER = {"read_log": ktfast.read_log, "fit": ktfast.fit}


def public() -> Iterator[tuple[str, Any]]:
    """Each public class, function and method, by its full name."""
    for module, names in MODULES.items():
        for name in names:
            value = getattr(import_module(module), name)
            yield f"{module}.{name}", value
            for method in METHODS.get(name, "").split():
                yield f"{name}.{method}", getattr(value, method)


def parameters(value: Any) -> list[inspect.Parameter]:
    """Those that a user passes. A class without `Args` is one that ktfast makes."""
    if inspect.isclass(value) and "Args:" not in (value.__doc__ or ""):
        return []
    return [each for each in inspect.signature(value).parameters.values() if each.name != "self"]


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _described(value: Any) -> set[tuple[str, str | None]]:
    doc = google.parse(inspect.getdoc(value) or "")
    return {(each.arg_name, each.description) for each in doc.params}


def _shared(value: Any) -> tuple[str, set[str]]:
    """The call under which many of this one's keywords are listed, and those keywords."""
    for name, other in LISTED_UNDER.items():
        alike = {keyword for keyword, _ in _described(value) & _described(other)}
        if value is not other and len(alike) > 10:
            return name, alike
    return "", set()


def _section(name: str, value: Any) -> str:
    doc = google.parse(inspect.getdoc(value) or "")
    parts = [f"{'##' if name.startswith('ktfast') else '###'} {name}"]
    owner, shared = _shared(value)
    if inspect.isroutine(value) or parameters(value):
        bare = [each.replace(annotation=each.empty) for each in parameters(value)]
        parts.append(f"`{name.rpartition('.')[2]}{inspect.Signature(bare)}`")
    parts += filter(None, [doc.short_description, doc.long_description])
    own = [each for each in doc.params if each.arg_name not in shared]
    facts = [f"- `{each.arg_name}`: {_one_line(each.description)}" for each in own]
    facts += [f"- The other keywords are as for [`{owner}`](#ktfast{owner})."] * bool(shared)
    facts += [f"- Raises `{each.type_name}`: {_one_line(each.description)}" for each in doc.raises]
    if doc.returns:
        kind = f"{doc.returns.type_name}: " if doc.returns.type_name else ""
        facts.append(f"- Returns: {kind}{_one_line(doc.returns.description)}")
    parts += ["\n".join(facts)] * bool(facts)
    parts += [f"```pycon\n{each.description}\n```" for each in doc.examples]
    return "\n\n".join(parts) + "\n"


def page() -> str:
    return "\n".join([HEADER, *(_section(name, value) for name, value in public())])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
