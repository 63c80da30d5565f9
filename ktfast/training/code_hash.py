"""A hash of a model's code, so that a result is not reused after its class has been edited.

It reads the code that is loaded, and not the source: a notebook's class has no file, and a file may
have changed since it was imported. From the class it follows every function, class and value that
the code names. It stops at ktfast and at other installed libraries, which count by name.
"""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from ktfast.models.base import Model

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_BEFORE_TRAINING: dict[str, str] = {}  # by the hash that training left


def code_hash(kind: type[Model]) -> str:
    found = _Reader(kind).digest(kind)
    return _BEFORE_TRAINING.get(found, found)


@contextmanager
def hashes_held(kinds: set[type[Model]]) -> Iterator[None]:
    """What a model changes as it runs, such as a cache or a counter, is not taken for an edit."""
    before = {kind: code_hash(kind) for kind in kinds}
    try:
        yield
    finally:
        _BEFORE_TRAINING.update({_Reader(kind).digest(kind): before[kind] for kind in kinds})


def _package(module: str) -> str:
    return module.partition(".")[0]


def _names(code: CodeType, *operations: str) -> set[str]:
    """The names that those operations load in the code, or in its inner functions."""
    own = {each.argval for each in dis.get_instructions(code) if each.opname in operations}
    inner = [_names(each, *operations) for each in code.co_consts if isinstance(each, CodeType)]
    return own.union(*inner)


class _Reader:
    def __init__(self, kind: type[Model]) -> None:
        # The model's own packages are read even if they are installed.
        self.packages = {
            _package(each.__module__) for each in kind.__mro__ if issubclass(each, Model)
        }
        self.seen: dict[int, tuple[Any, str]] = {}  # it holds each value, so that no id is reused

    def digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "a cycle"
            parts = [type(value).__name__, *map(self.digest, self._parts(value))]
            self.seen[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self.seen[id(value)][1]

    def _is_read(self, module: str) -> bool:
        if _package(module) in ("ktfast", "torch", *sys.builtin_module_names):
            return False
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        return _package(module) in self.packages or not file.startswith(_LIBRARIES)

    def _parts(self, value: Any) -> list[Any]:
        """What the value's behaviour depends on."""
        match value:
            case type():
                return self._class_parts(value)
            case FunctionType():
                return self._function_parts(value)
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case ModuleType():
                return [value.__name__]
            case MethodType():
                return [value.__func__, value.__self__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case partial():
                return [value.func, value.args, value.keywords]
            case Mapping():
                return [*value.items()]
            case list() | tuple():
                return [*value]
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case torch.Tensor():  # its pickle holds an address
                numbers = value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8)
                return [str(value.dtype), *value.shape, numbers.numpy()]
            case torch.nn.Module():
                return [type(value), repr(value), value.state_dict()]
        return self._object_parts(value)

    def _class_parts(self, kind: type) -> list[Any]:
        if not self._is_read(kind.__module__):
            return [kind.__module__, kind.__qualname__]
        # Python keeps its own notes, such as line numbers, under names like __this__.
        members = {
            name: each
            for name, each in sorted(vars(kind).items())
            if not name.startswith("__") or isinstance(each, FunctionType)
        }
        return [kind.__bases__, members]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        if not self._is_read(function.__globals__.get("__name__", "")):
            wrapped = getattr(function, "__wrapped__", None)
            return [function.__module__, function.__qualname__, wrapped]
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                enclosed.append(cell.cell_contents)
        code, space = function.__code__, function.__globals__
        named = sorted(_names(code, "LOAD_GLOBAL", "LOAD_NAME") & space.keys())
        attributes = sorted(_names(code, "LOAD_ATTR", "LOAD_METHOD"))
        reached = [*enclosed, *(space[name] for name in named)]
        for each in reached:  # it grows, to take in `package.module.function`
            if isinstance(each, ModuleType) and self._is_read(each.__name__):
                members = [vars(each)[name] for name in attributes if name in vars(each)]
                reached += [new for new in members if not any(new is old for old in reached)]
        return [code, function.__defaults__, function.__kwdefaults__, reached]

    def _object_parts(self, value: Any) -> list[Any]:
        import joblib  # slow to import

        if isinstance(value, (staticmethod, classmethod)) or hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if self._is_read(type(value).__module__) and hasattr(value, "__dict__"):
            return [type(value), vars(value)]
        try:
            return [joblib.hash(value)]
        except Exception:  # such as an open file, which cannot be pickled
            return [type(value)]
