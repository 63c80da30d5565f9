"""How one log is read: by the user's options, then as a model's log was, then by the file."""

from typing import Any

from ktfast.data.options import ReadOptions
from ktfast.data.readers.formats import key

_ROWS = ("item", "skill", "time", "order")
# The options that are saved, each with the roles whose columns it describes. It is carried over
# to another file only if that has the same columns in those roles.
_SAVED = {
    "skill_separator": (),
    "pass_mark": (),
    "date_order": (),
    "decimal": (),
    "line_order": (),
    "no_response": ("correct",),
    "time_unit": ("time",),
    "response_time_unit": ("response_time",),
    "ties": ("time",),
    "file_order": ("time", "order"),
    "skill_rows": _ROWS,
    "duplicates": _ROWS,
}


class Reading:
    """`result()` is plain JSON. Given back as `saved`, it reads another file in the same way."""

    def __init__(
        self,
        options: ReadOptions,
        saved: dict[str, Any] | None = None,
        keeps_questions: bool = False,
    ) -> None:
        self.options, self.saved = options, saved or {}
        self.keeps_questions = keeps_questions  # rows that have no outcome
        self.saved_columns: dict[str, list[str]] = self.saved.get("columns", {})
        self.columns = self.saved_columns  # by role, until a table's own are chosen
        self.settled: dict[str, Any] = {}
        self.assumed: dict[str, Any] = {}

    def same_columns(self, *roles: str) -> bool:
        return all(
            [*map(key, self.columns.get(role, ()))] == [*map(key, self.saved_columns.get(role, ()))]
            for role in roles
        )

    def is_named(self, role: str) -> bool:
        """Whether an option chose the role's column, now or when the reading was saved."""
        before = self.same_columns(role) and role in self.saved.get("named", ())
        return bool(getattr(self.options, role)) or before

    def get(self, name: str) -> Any:
        """An option as it was given or saved, or else None."""
        given = getattr(self.options, name)
        if given is None and self.same_columns(*_SAVED[name]):
            return self.saved.get(name)
        return given

    def settle[T](self, name: str, value: T) -> T:
        """Records what the file showed, to be saved as if it had been an option."""
        self.settled[name] = value
        return value

    def assumed_before(self, name: str) -> Any:
        return self.saved.get("assumed", {}).get(name) if self.same_columns(*_SAVED[name]) else None

    def assume[T](self, name: str, value: T) -> T:
        """Records a decision that later files follow too, but which their outcomes still check."""
        self.assumed[name] = self.assumed_before(name) or value
        return self.assumed[name]

    def result(self) -> dict[str, Any]:
        options = {name: self.get(name) for name in _SAVED} | self.settled
        assumed = {name: self.assumed_before(name) for name in _SAVED} | self.assumed
        named = [*filter(self.is_named, self.columns)]
        return _known(options) | {
            "columns": self.columns,
            "named": named,
            "assumed": _known(assumed),
        }


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
