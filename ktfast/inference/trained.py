"""What the ways of using a trained model have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktfast.data.coding import Coding
from ktfast.data.history import Scored, after
from ktfast.data.log import NO_OUTCOME, Log
from ktfast.data.measures import MEASURES
from ktfast.data.options import checked, flag, spell_out
from ktfast.data.read import Source, as_log
from ktfast.data.readers import item_table
from ktfast.data.readers.live import LiveReader
from ktfast.data.readers.reading import Reading
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError, warn
from ktfast.inference import devices, metrics, questions, storage, walking
from ktfast.inference.live import Live
from ktfast.models.base import Model, Sizes
from ktfast.models.settings import Settings

type Data = Log | Source | Sequence[Source]
_PLAIN_IDS = {str, int, type(None)}


def sizes_of(vocabulary: Vocabulary) -> Sizes:
    items = len(vocabulary.items) if vocabulary.uses_items else 0
    coding = vocabulary.coding
    return Sizes(
        skills=len(vocabulary.skills) + 1,
        items=items + 1,
        measures=vocabulary.measures,
        features=coding.width(before=True),
        after_features=coding.width(before=False),
        item_features=len(coding.mean),
    )


def build_model(settings: Settings, vocabulary: Vocabulary) -> Model:
    """An untrained model on the CPU. The same seed gives the same weights."""
    sizes = sizes_of(vocabulary)
    with devices.seeded(settings.seed, devices.CPU):
        try:
            model = settings.kind(sizes, **settings.options)
        except ValueError as error:
            raise KtfastError(str(error)) from error
    if next(model.parameters(), None) is None:
        raise KtfastError(f"{settings.model} has no parameters, and a model needs at least one")
    model.feature_coding = vocabulary.coding
    return model


def origin(log: Log, settings: Settings) -> dict[str, Any]:
    """What a result records, so that it can be traced."""
    return {
        "model": settings.model,
        "protocol": log.protocol,
        "data_hash": log.digest,
        "config": settings.to_json(),
    }


class Trained:
    """A model with its vocabulary, its settings and the record of its training."""

    def __init__(
        self,
        model: Model,
        vocabulary: Vocabulary,
        settings: Settings,
        record: dict[str, Any],
        training_students: NDArray[np.int64],
    ) -> None:
        self.model, self.vocabulary, self.settings = (
            model.eval().requires_grad_(False),
            vocabulary,
            settings,
        )
        self.record = record  # protocol, reading, data, metrics on validation students, and history
        self.training_students = training_students  # as `Log.student_keys` gives them
        self.options: dict[str, Any] = {}  # for reading, over the saved ones

    def __getstate__(self) -> dict[str, Any]:
        caches = "live", "live_reader", "coding", "_known_question"
        return {name: value for name, value in vars(self).items() if name not in caches}

    @spell_out
    def read(self, data: Data, **options: Any) -> Log:
        """Reads data as the training log was read, and warns of any column that it lacks.

        An option that is given replaces the one that the model saved.

        Args:
            data: As for `read_log`, or a log, which is not read again.
            **options: Those of `ReadOptions`.

        Returns:
            The log.

        Example:
            >>> len(tracer.read(answers, first=5))
            300
        """
        return self._read(data, options)

    def _read(self, data: Data, options: dict[str, Any], keep_questions: bool = False) -> Log:
        reading = self.record["reading"]
        options = options if isinstance(data, Log) else self.options | options
        log = as_log(data, self.record["protocol"], reading, keep_questions, **options)
        has_answers = (log.correct != NO_OUTCOME).any()
        for role in self.vocabulary.lacking(log):
            if role in MEASURES and not (has_answers or MEASURES[role].before):
                continue
            column = " + ".join(reading.get("columns", {}).get(role, [role]))
            warn(
                f"the model was trained with the column {column!r}, which this log lacks, so its "
                f"predictions will differ; name the column with {flag(role)}"
            )
        coding = self.vocabulary.coding
        for each in coding.features:
            if each.name not in log.features and (has_answers or each.before):
                warn(
                    f"the model was trained with the feature {each.name!r}, which this log lacks, "
                    "so its predictions will differ"
                )
        for added in coding.additions(log):
            warn(f"the model was trained without {added}, and so makes no use of that")
        if log.item_vectors is None and "item_features" in self.options:
            log = replace(log, item_vectors=self.coding.vectors)
        if has_answers and "pass_mark" in reading and "pass_mark" not in log.reading:
            warn(
                f"the model was trained with a pass mark of {reading['pass_mark']:g}, but this log "
                "was read without one; read it with tracer.read"
            )
        return log

    def probabilities(self, data: Data, history: Data | None = None) -> NDArray[np.float32]:
        """Predicts each answer from those before it.

        Args:
            data: A log, or what `read` takes.
            history: The students' earlier answers, which are seen and not predicted.

        Returns:
            Each answer's chance of being correct, by student and time as in the log. `predict`
            has the input's order.

        Example:
            >>> len(tracer.probabilities(answers)) == len(answers)
            True
        """
        log = self.read(data)
        return self._probabilities(log, after(self._read_history(history, {}), log))

    def _read_history(self, history: Data | None, options: dict[str, Any]) -> Log | None:
        """Options that the data has used need not apply to a history that is a log already."""
        if history is None:
            return None
        if (self.options | options).get("first") is not None:
            raise KtfastError(
                "--first would shorten the history and the data each by itself, which leaves a gap "
                "between them; leave it out"
            )
        return self._read(history, {} if isinstance(history, Log) else options)

    def _probabilities(self, log: Log, whole: Scored) -> NDArray[np.float32]:
        """Of `log`, which is the part of `whole` that counts."""
        model, window = self.model, self.settings.window
        if (log.correct == NO_OUTCOME).any():
            return questions.predict(model, self.vocabulary, window, log, whole)
        return whole.of(walking.predict(model, self.vocabulary.encode(whole.log), window))

    def trained_on(self, log: Log) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which students training saw; and which of them start, here, after all that it saw."""
        known = np.isin(log.student_keys(), self.training_students)
        until, times = self.record["data"].get("until"), log.measures_for_a_model().get("time")
        if until is None or times is None:
            return known, np.zeros_like(known)
        return known, known & (np.fmin.reduceat(times, log.offsets[:-1]) > until)

    def score(self, log: Log, probability: NDArray) -> dict[str, Any]:
        """Metrics, counts of unseen ids and of training students, and what produced them."""
        items, skills = self.vocabulary.unseen(log)
        unseen = {"unseen_items": int(items.sum()), "unseen_skills": int(skills.sum())}
        known, later = self.trained_on(log)
        count = int((known & ~later).sum())
        if log.digest == self.record["data"]["hash"]:  # format 1 did not keep its students
            count = count or self.record["data"]["training"]["students"]
        counts = unseen | {"training_students": count}
        return metrics.score(log.correct, probability) | counts | origin(log, self.settings)

    def names(self, item: Any, skill: Any) -> tuple[str, str]:
        """As the reader spells them. A model that has seen no item takes a lone id as the skill."""
        if skill is None and not (self.vocabulary.by_item or len(self.vocabulary.items)):
            item, skill = None, item
        return self.live_reader.item(item), self.live_reader.skills(skill)

    def vector_row(self, item: str, skill: str) -> int:
        """The row of the item's vector, or -1, for ids as `names` gives them."""
        vectors, name = self.coding.vectors, item or skill * self.vocabulary.by_item
        return -1 if vectors is None else vectors.row_numbers.get(name, -1)

    def question(self, item: Any, skill: Any) -> tuple[int, tuple[int, ...], str | None]:
        """The item's number, the skills', and in words any id that training did not see."""
        is_plain = type(item) in _PLAIN_IDS and type(skill) in _PLAIN_IDS
        return (self._known_question if is_plain else self._question)(item, skill)

    def _question(self, item: Any, skill: Any) -> tuple[int, tuple[int, ...], str | None]:
        names = self.names(item, skill)
        return *self.vocabulary.question(*names), self.vocabulary.unseen_in(*names)

    @cached_property
    def _known_question(self) -> Callable[..., tuple[int, tuple[int, ...], str | None]]:
        return lru_cache(1 << 16)(self._question)

    @cached_property
    def live_reader(self) -> LiveReader:
        return LiveReader(Reading(checked(self.options), self.record["reading"]))

    @cached_property
    def coding(self) -> Coding:
        """The vocabulary's, with any items that the options' table adds."""
        return self.vocabulary.coding.with_vectors(item_table.read(self.live_reader.reading))

    @cached_property
    def live(self) -> Live:
        return Live(self.model, self.coding)

    @cached_property
    def fingerprint(self) -> str:
        """Ties student states to this model. It is saved, so it outlives changes to the format."""
        return storage.fingerprint(
            self.model.state_dict(), self.vocabulary.to_json(), self.settings.to_json()
        )
