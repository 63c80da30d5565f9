"""Performance factors analysis (Pavlik, Cen and Koedinger, 2009), fitted by Newton's method."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.arrays import expit, run_heads, run_starts
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model, Sizes, State, id_table
from ktfast.models.batch import Batch
from ktfast.models.practice import Past, Practice, Tally
from ktfast.models.settings import Amount

STUDENTS_AT_ONCE = 256


def _factors(past: Past) -> NDArray:
    """`[E, 3]`: one, and the log counts of earlier failures and successes on the skill."""
    return np.column_stack([np.ones(len(past.outcomes)), np.log1p(past.outcomes)])


def _before_bundle(practice: Practice) -> NDArray:
    """For each pair, the first one of its skill and bundle, whose past has none of the bundle."""
    batch = practice.batch
    if batch.data.bundles is None:
        return np.arange(len(practice.row))
    bundle = np.cumsum(~batch.data.bundles.together[batch.rows])
    return run_heads(run_starts(practice.cell, bundle[practice.row]))


def _regression(factors: Any, correct: NDArray, start: NDArray, penalty: float) -> NDArray:
    """Logistic regression with a penalty on leaving `start`, which scikit-learn's cannot take."""
    from scipy.optimize import minimize

    curvature = np.empty(len(correct))

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        logits, change = factors @ weights, weights - start
        p = expit(logits)
        curvature[:] = p * (1 - p)
        total = (np.logaddexp(0, logits) - correct * logits).sum() + penalty * change @ change / 2
        return total, factors.T @ (p - correct) + penalty * change

    def hessian_times(weights: NDArray, vector: NDArray) -> NDArray:
        return factors.T @ (curvature * (factors @ vector)) + penalty * vector

    return minimize(loss, start.astype(float), jac=True, hessp=hessian_times, method="Newton-CG").x


class Pfa(Model):
    """Each skill's weights are a penalised departure from shared ones, which unseen skills get."""

    training_defaults: ClassVar[dict[str, Any]] = {"items": False, "epochs": 0}
    search: ClassVar = {"penalty": (0.3, 1.0, 3.0, 10.0, 30.0)}

    def __init__(self, sizes: Sizes, penalty: Amount = 3.0) -> None:
        super().__init__()
        self.tally, self.penalty = Tally(sizes), penalty
        self.shared = nn.Parameter(torch.zeros(3))
        self.skill = id_table(sizes.skills, 3)

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        """The penalty is on the change in the weights, so a saved model goes on from its own."""
        from scipy import sparse  # slow to import, and not needed to predict

        starts, lengths = data.histories(window)
        blocks = []
        for first in range(0, len(starts), STUDENTS_AT_ONCE):
            some = slice(first, first + STUDENTS_AT_ONCE)
            batch = Batch(
                data, starts[some], lengths[some], np.zeros_like(starts[some]), self.device
            )
            practice = Practice(batch, self.tally.cells)
            past, _ = self.tally(practice, self.new_students(len(batch.lengths)))
            factors = np.tile(_factors(past)[_before_bundle(practice)] * practice.share[:, None], 2)
            columns = (
                np.column_stack([np.zeros_like(practice.skill), practice.skill + 1]).repeat(3, 1)
                * 3
                + [0, 1, 2] * 2
            )
            shape = len(batch), 3 + self.skill.numel()
            blocks.append(
                sparse.csr_matrix(
                    (factors.ravel(), (practice.row.repeat(6), columns.ravel())), shape
                )
            )
        start = torch.cat([self.shared[None], self.skill]).detach().cpu().numpy().ravel()
        fitted = _regression(sparse.vstack(blocks), data.correct, start, max(self.penalty, 1e-6))
        weights = torch.from_numpy(fitted).view(-1, 3)
        self.load_state_dict({"shared": weights[0], "skill": weights[1:]})

    def initial_state(self) -> State:
        return self.tally.initial_state()

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        practice = Practice(batch, self.tally.cells)
        past, state = self.tally(practice, state)
        weights = self.shared + nn.functional.embedding(batch.tensor(practice.skill), self.skill)
        return practice.tensor_mean((weights * batch.tensor(_factors(past))).sum(1)), state
