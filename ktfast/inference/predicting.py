"""The calls that predict and score a log's answers."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from ktfast.data import periods, predictions
from ktfast.data.history import after
from ktfast.data.log import Log
from ktfast.data.options import spell_out
from ktfast.errors import warn
from ktfast.inference.trained import Data, Trained

_HISTORY = "--history (history=)"


class Predictor(Trained):
    def _read_to_use(self, data: Data, **options: Any) -> Log:
        """`read`, with a warning of ids that the model does not know."""
        return self._with_unseen_told(self.read(data, **options))

    def _with_unseen_told(self, log: Log) -> Log:
        kinds = {"an item": self.coding.vectors is not None, "a skill": False}
        for (kind, vectors), unseen in zip(kinds.items(), self.vocabulary.unseen(log), strict=True):
            if unseen.any():
                warn(
                    f"{unseen.sum():,} answers have {kind} that training did not see, and use the "
                    "trained stand-in" + ", with the item's features if it has any" * vectors
                )
        return log

    def _predicted(
        self, data: Data, history: Data | None, options: dict[str, Any], keep_questions: bool
    ) -> tuple[Log, Log | None, NDArray]:
        """The data and the history as logs, and the data's probabilities."""
        past = self._read_history(history, options)
        for_history_alone = isinstance(data, Log) and not isinstance(history, Log | None)
        log = self._read(data, {} if for_history_alone else options, keep_questions)
        whole = after(past, self._with_unseen_told(log))
        _, later = self.trained_on(whole.log)
        if count := int((later & (whole.log.lengths == log.lengths)).sum()):
            warn(
                f"{count:,} of these {len(log.students):,} students have earlier answers in the "
                f"training data, but are predicted as if they were new; give those with {_HISTORY}"
            )
        return log, past, self._probabilities(log, whole)

    @spell_out
    def predict(self, data: Data, history: Data | None = None, **options: Any) -> pd.DataFrame:
        """Each row's chance of being correct, given the student's answers before it.

        A row whose outcome is blank or absent is a question: it is predicted, and no other row
        sees it. An option that is given replaces the one that the model saved.

        Args:
            data: A log, a DataFrame, a path, or a list of paths. A log has no questions left.
            history: The students' earlier answers, which are seen and not predicted.
            **options: Those of `ReadOptions`.

        Returns:
            A row for each answer or question, in the input's order and with a DataFrame's own
            index. The columns are student, item, skill, correct and probability; the time, if there
            is a clock; the file, if there are several; and the input's row, counted from 0.

        Example:
            >>> predicted = tracer.predict(answers)
            >>> predicted.index.equals(answers.index)
            True
            >>> upcoming = answers[["student", "item", "skill"]].drop_duplicates("student")
            >>> len(tracer.predict(upcoming, history=answers))
            60
        """
        log, _, probability = self._predicted(data, history, options, keep_questions=True)
        return predictions.in_input_order(log, probability)

    @spell_out
    def evaluate(self, data: Data, history: Data | None = None, **options: Any) -> dict[str, Any]:
        """Scores the model's predictions, with a warning if it was trained on these answers.

        An option that is given replaces the one that the model saved.

        Args:
            data: A log, a DataFrame, a path, or a list of paths.
            history: The students' earlier answers, which are seen and not scored.
            **options: Those of `ReadOptions`.

        Returns:
            auc, accuracy, loss, r2, ece and answers; counts of unseen ids and of training students;
            and the settings, protocol and data hash, with any history's.

        Example:
            >>> tracer.evaluate(answers)["answers"] == len(answers)
            True
            >>> later = answers["order"] > 19
            >>> scores = tracer.evaluate(answers[later], history=answers[~later])
            >>> scores["answers"] == len(answers[later])
            True
        """
        log, past, probability = self._predicted(data, history, options, keep_questions=False)
        scores = self.score(log, probability)
        if past is not None:
            scores["history_hash"] = past.digest
            if past.digest == self.record["data"]["hash"]:  # so the data follows what training saw
                scores["training_students"] = 0
        if count := scores["training_students"]:
            advice = f"; to score only later answers, give the earlier ones with {_HISTORY}"
            warn(
                f"{count:,} of these {len(log.students):,} students were in the training data"
                f"{self._training_period(log)}, so the scores may flatter the model"
                + advice
                * (past is None)
            )
        return scores

    def _training_period(self, log: Log) -> str:
        until = self.record["data"].get("until")
        if until is None or "time" not in log.measures_for_a_model():
            return ""
        return f" and have answers here from its period, which ends at {periods.shown(log, until)}"
