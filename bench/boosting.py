"""LightGBM on the default model's own features: the rival that it has to beat."""

import lightgbm
import numpy as np
import torch

from ktfast.data.vocabulary import Vocabulary
from ktfast.inference.trained import sizes_of
from ktfast.models.batch import Batch
from ktfast.models.plus.model import DeepIrtPlus

FIXED = {
    "objective": "binary",
    "metric": "auc",
    "learning_rate": 0.03,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "max_bin": 63,
    "cat_smooth": 50,
    "cat_l2": 50,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
START = {
    "num_leaves": 15,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.3,
    "lambda_l2": 30,
    "extra_trees": False,
    "skill_ids": False,
}
CHOICES = {
    "extra_trees": (True,),
    "num_leaves": (6, 40),
    "skill_ids": (True,),
    "min_data_in_leaf": (30, 300),
    "feature_fraction": (0.15, 0.6),
    "lambda_l2": (3, 200),
}


def tables(training, *others):
    """Each log's features and outcomes. Training students' statistics are out of fold.

    Beside the context come the previous answer's evidence and measures, and lastly the skill.
    """
    vocabulary = Vocabulary.of(training, True, "skill")
    model = DeepIrtPlus(sizes_of(vocabulary))
    model.prepare(vocabulary.encode(training), 0, 0, True)
    for log in training, *others:
        assert log.together is None, "a bundle's answers would see each other"
        data = vocabulary.encode(log)
        batch = Batch(data, data.offsets[:-1], data.lengths, 0 * data.lengths, model.device)
        context, evidence, _ = model.train(log is training).describe(
            batch, model.new_students(len(data.lengths))
        )
        previous = np.where(batch.step[:, None] > 0, np.roll(evidence, 1, 0), np.nan)
        skill = batch.skills.members[batch.skills.starts]
        yield np.column_stack([context, previous, skill]).astype(np.float32), data.correct


class Boosted:
    """Stops early on the validation students, as our models do."""

    def __init__(self, training, validation, skill_ids, **settings):
        self.width = training[0].shape[1] - (not skill_ids)
        kinds = {"categorical_feature": [self.width - 1] if skill_ids else []}
        data = [
            lightgbm.Dataset(features[:, : self.width], correct, **kinds)
            for features, correct in (training, validation)
        ]
        self.trees = lightgbm.train(
            FIXED | settings | {"num_threads": torch.get_num_threads()},
            data[0],
            5000,
            valid_sets=data[1:],
            callbacks=[lightgbm.early_stopping(100, verbose=False)],
        )
        self.auc = self.trees.best_score["valid_0"]["auc"]

    def probabilities(self, features):
        return self.trees.predict(features[:, : self.width])


def tuned(training, validation):
    """Settings for one log: each choice in turn is kept if it validates better."""
    best, auc = START, Boosted(training, validation, **START).auc
    for name, values in CHOICES.items():
        for value in values:
            tried = best | {name: value}
            if (found := Boosted(training, validation, **tried).auc) > auc:
                best, auc = tried, found
    return best
