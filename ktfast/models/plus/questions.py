"""What the training students say of skills and items: (1) of network.py."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model, Sizes
from ktfast.models.batch import Batch
from ktfast.models.plus import logistic, prior, rasch, training_set
from ktfast.models.plus.context import EASINESS, Context, Statistics
from ktfast.models.practice import whole_histories
from ktfast.models.state import repeated

REGRESSED = 40_000  # about how many answers a regression on the context takes
REFITTING_PENALTY = 30.0


class KnownQuestions(Model):
    """The part of deep-irt-plus that takes no gradient steps. Saved models fix its names."""

    of_skills: Tensor  # [skills, 2] and [items, 3], from rasch.py
    of_items: Tensor
    marks: Tensor  # [skills]: numbers so scattered that sets of skills differ in their mean
    ridge: Tensor  # [item_features], from prior.fit
    ridge_items: Tensor  # [1]: how many items that rests on

    def __init__(self, sizes: Sizes, context: Context, statistics: bool) -> None:
        super().__init__()
        self.sizes, self.context, self.statistics = sizes, context, statistics
        self.register_buffer("of_skills", torch.zeros(sizes.skills, 2))
        self.register_buffer("of_items", torch.zeros(sizes.items, 3))
        self.register_buffer("marks", torch.zeros(sizes.skills, dtype=torch.int64))
        if sizes.item_features:
            self.register_buffer("ridge", torch.zeros(sizes.item_features))
            self.register_buffer("ridge_items", torch.zeros(1))

    def _in_use(self, of_skills: NDArray, of_items: NDArray) -> tuple[NDArray, NDArray]:
        if self.statistics:
            return of_skills, of_items
        return of_skills * np.array([0, 1], np.float32), of_items * np.array([0, 1, 0], np.float32)

    def copy_to_host(self) -> None:
        self.tables = self._in_use(
            self.of_skills.cpu().numpy()[None], self.of_items.cpu().numpy()[None]
        )
        self.host_marks = self.marks.cpu().numpy()
        if self.sizes.item_features:
            self.host_ridge = self.ridge.cpu().numpy()[None]

    def fit_statistics(self, data: Encoded, window: int, seed: int) -> None:
        marks = np.random.default_rng(0).integers(1, 1 << 40, len(self.marks))
        marks[0] = 0  # the unseen skill
        self.marks.copy_(torch.from_numpy(marks))
        self.host_marks = marks
        of_skills, of_items = rasch.fit(data, self.sizes.skills, self.sizes.items)
        self.folded = self._in_use(
            _with_better_known(of_skills, self.of_skills),
            _with_better_known(of_items, self.of_items),
        )
        if self.statistics and self.sizes.items > 1:
            of_items = self._refitted_items(data, window, seed)
            self.folded = of_skills, _with_better_known(of_items, self.of_items)
        self.of_skills.copy_(torch.from_numpy(of_skills[-1]))
        self.of_items.copy_(torch.from_numpy(of_items[-1]))
        if self.sizes.item_features:
            self._fit_ridge(data)

    def _refitted_items(self, data: Encoded, window: int, seed: int) -> NDArray:
        """A regression on the context says what each answer's history adds to its logit."""
        sample = training_set.sample(data, window, seed, REGRESSED)
        contexts, correct = zip(
            *(self.out_of_fold(self.context, each) for each in sample), strict=True
        )
        inputs = logistic.with_ones(np.vstack(contexts))
        weights = logistic.fit(
            inputs, np.concatenate(correct), np.eye(inputs.shape[1])[0], REFITTING_PENALTY
        )
        parts = []
        for batch in whole_histories(data, *data.histories(window), training_set.HOST):
            context, _ = self.out_of_fold(self.context, batch)
            of_skills = (context[:, 0] - context[:, 1]) * weights[0] + weights[-1]
            parts.append([of_skills, context[:, EASINESS.stop :] @ weights[EASINESS.stop : -1]])
        return rasch.refit_items(data, self.sizes.items, *np.hstack(parts).astype(float))

    def _fit_ridge(self, data: Encoded) -> None:
        self.folded_ridge, items = prior.fit(data, self.sizes.skills)
        if items < float(self.ridge_items) / 2:  # the saved model knew many more
            self.folded_ridge[:] = self.ridge.cpu().numpy()
        else:
            self.ridge.copy_(torch.from_numpy(self.folded_ridge[-1]))
            self.ridge_items.fill_(items)

    def out_of_fold(self, context: Context, histories: Batch) -> tuple[NDArray, NDArray]:
        """The features and the outcomes of whole training histories."""
        state = repeated(context.initial_state(), len(histories.lengths))
        features, _, _ = context.walk(histories, self.statistics_of(histories, True), state)
        return features, histories.correct.astype(np.float32)

    def statistics_of(self, batch: Batch, training: bool) -> Statistics:
        """In training they leave out the answer's student."""
        if training:
            folds, tables = rasch.fold_of(batch.data, batch.rows), self.folded
        else:
            folds, tables = np.zeros(len(batch.item), np.int64), self.tables
        return Statistics(batch.item, folds, *tables, self.host_marks)

    def easiness_from_vectors(self, batch: Batch, training: bool) -> NDArray:
        """`[L]`: the last term of (1)."""
        ids, folds, of_skills, table, _ = self.statistics_of(batch, training)
        if batch.coding.skill_rows is not None:  # the items stand in for skills
            ids, table = batch.skills.members, of_skills
        counts = table[folds, ids, 1] * (ids > 0)
        ridge = self.folded_ridge if training else self.host_ridge
        predicted = np.einsum("ld,ld->l", batch.vector_array, ridge[folds])
        return prior.weight(counts) * predicted * self.statistics


def _with_better_known(table: NDArray, saved: Tensor) -> NDArray:
    """Puts back, in place, the ids that a saved model knew much better."""
    old = saved.cpu().numpy()
    kept = table[-1, :, 1] < old[:, 1] / 2
    table[:, kept] = old[kept]
    return table
