"""The calls that predict and score a log's answers."""

from typing import Any

import pandas as pd

from ktfast.data import predictions
from ktfast.data.log import Log
from ktfast.data.options import spell_out
from ktfast.errors import warn
from ktfast.inference.trained import Data, Trained


class Predictor(Trained):
    def _read_to_use(self, data: Data, **options: Any) -> Log:
        """`read`, with a warning of ids that the model does not know."""
        log = self.read(data, **options)
        kinds = {"an item": self.coding.vectors is not None, "a skill": False}
        for (kind, vectors), unseen in zip(kinds.items(), self.vocabulary.unseen(log), strict=True):
            if unseen.any():
                warn(
                    f"{unseen.sum():,} answers have {kind} that training did not see, and use the "
                    "trained stand-in" + ", with the item's features if it has any" * vectors
                )
        return log

    @spell_out
    def predict(self, data: Data, **options: Any) -> pd.DataFrame:
        """Each answer's chance of being correct, given the student's answers before it.

        An option that is given replaces the one that the model saved.

        Args:
            data: A log, a DataFrame, a path, or a list of paths.
            **options: Those of `ReadOptions`.

        Returns:
            A row for each answer, in the input's order and with a DataFrame's own index. The
            columns are student, item, skill, correct and probability; the time, if there is a
            clock; the file, if there are several; and the input's row, counted from 0.

        Example:
            >>> predicted = tracer.predict(answers)
            >>> predicted.index.equals(answers.index)
            True
        """
        log = self._read_to_use(data, **options)
        return predictions.in_input_order(log, self.probabilities(log))

    @spell_out
    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        """Scores the model's predictions, with a warning if it was trained on these students.

        An option that is given replaces the one that the model saved.

        Args:
            data: A log, a DataFrame, a path, or a list of paths.
            **options: Those of `ReadOptions`.

        Returns:
            auc, accuracy, loss, r2, ece and answers; counts of unseen ids and of training students;
            and the settings, protocol and data hash.

        Example:
            >>> tracer.evaluate(answers)["answers"] == len(answers)
            True
        """
        log = self._read_to_use(data, **options)
        scores = self.score(log, self.probabilities(log))
        if count := scores["training_students"]:
            warn(
                f"{count:,} of these {len(log.students):,} students were in the training data, so "
                "the scores may flatter the model"
            )
        return scores
