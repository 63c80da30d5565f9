"""What a model's live students share, and how an unpickled student finds their model again."""

import copy
import threading
from functools import cached_property
from typing import Any
from weakref import WeakSet

from ktfast.errors import KtfastError
from ktfast.inference.live_input import QuestionReader
from ktfast.inference.predicting import Predictor
from ktfast.inference.progress import Packer

_open: "WeakSet[Server]" = WeakSet()
_lock = threading.Lock()


class Server(Predictor):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._announce()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: each for name, each in state.items() if name not in ("questions", "packer")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._announce()

    def _announce(self) -> None:
        with _lock:
            _open.add(self)

    @cached_property
    def questions(self) -> QuestionReader:
        return QuestionReader(self)

    @cached_property
    def packer(self) -> Packer:
        return Packer(self)


def open_model(fingerprint: str, options: dict[str, Any]) -> Server:
    """The model with that fingerprint in this process, reading with those options."""
    with _lock:
        candidates = sorted(_open, key=lambda each: len(each.options))
    found = next((each for each in candidates if each.fingerprint == fingerprint), None)
    if found is None:
        raise KtfastError(
            "a pickled student does not carry the model, and theirs is not open in this process; "
            "keep `tracer = ktfast.load(folder)` before using the student"
        )
    if options or found.options:
        found = copy.copy(found)
        found.options = options
    return found
