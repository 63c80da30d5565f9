"""Logistic regression on a student's past practice, fitted by Newton's method."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from ktfast.arrays import expit, run_heads
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.host import HostModel
from ktfast.models.practice import Practice, Tally, opens_bundle, whole_histories
from ktfast.models.state import State


class Term(NamedTuple):
    """Entry n adds `weights[ids[n]] @ factors[n]` to the logit of answer `rows[n]`.

    Without `ids`, the weights are one vector for every entry.
    """

    weights: Tensor
    ids: NDArray | None
    factors: NDArray
    rows: NDArray


def skill_terms(shared: Tensor, own: Tensor, factors: NDArray, practice: Practice) -> list[Term]:
    """The mean over an answer's skills, whose `own` weights are added to the `shared` ones."""
    factors = factors * practice.share[:, None]
    return [
        Term(shared, None, factors, practice.row),
        Term(own, practice.skill, factors, practice.row),
    ]


def _design(term: Term, answers: int) -> Any:
    """A sparse matrix with a row for each answer and a column for each weight."""
    from scipy import sparse  # slow to import, and not needed to predict

    entry, factor = term.factors.nonzero()
    first_column = 0 if term.ids is None else term.ids[entry] * term.factors.shape[1]
    places = term.rows[entry], first_column + factor
    return sparse.csr_matrix((term.factors[entry, factor], places), (answers, term.weights.numel()))


def _fitted(factors: Any, correct: NDArray, start: NDArray, penalty: float) -> NDArray:
    """With a penalty on leaving `start`, which scikit-learn's regression cannot take."""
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


class Regression(HostModel):
    """A subclass states its `terms`, which serve both to fit and to predict."""

    def __init__(self, sizes: Sizes, penalty: float) -> None:
        super().__init__()
        self.tally = Tally(sizes)
        self.penalty = max(penalty, 1e-6)

    def initial_state(self) -> State:
        return self.tally.initial_state()

    def terms(self, practice: Practice, state: State, seen: NDArray) -> tuple[list[Term], State]:
        """Answer l may count only the answers before row `seen[l]`, the first of its bundle."""
        raise NotImplementedError

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        """The penalty is on the change in the weights, so a saved model goes on from its own."""
        from scipy import sparse

        blocks = []
        for batch in whole_histories(data, *data.histories(window), self.device):
            practice = Practice(batch)
            state = self.new_students(len(batch.lengths))
            terms, _ = self.terms(practice, state, run_heads(opens_bundle(batch)))
            blocks.append(sparse.hstack([_design(term, len(batch)) for term in terms], "csr"))
        tables = [term.weights.detach() for term in terms]
        start = torch.cat([table.flatten() for table in tables]).cpu().numpy()
        fitted = torch.from_numpy(_fitted(sparse.vstack(blocks), data.correct, start, self.penalty))
        parts = fitted.float().split([table.numel() for table in tables])
        for table, part in zip(tables, parts, strict=True):
            table.copy_(part.view(table.shape))

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        terms, state = self.terms(Practice(batch), state, np.arange(len(batch)))
        logits = terms[0].weights.new_zeros(len(batch))
        for weights, ids, factors, rows in terms:
            chosen = weights if ids is None else embedding(batch.tensor(ids), weights)
            parts = (chosen * batch.tensor(factors)).sum(1)
            logits = logits.index_put((batch.tensor(rows),), parts, accumulate=True)
        return logits, state
