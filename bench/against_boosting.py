"""`python bench/against_boosting.py LOG...`: the default model's lead over a tuned LightGBM.

Both take the five runs of `ktfast cv`. LightGBM is tuned for each log on run 1's validation
students. It needs `pip install lightgbm`, and exits with 1 if a lead is under LEAD.
"""

import sys
import warnings
from pathlib import Path

import boosting
import numpy as np

import ktfast
from ktfast.data import splits
from ktfast.inference import metrics
from ktfast.training.tables import markdown

LEAD = 0.003


def compared(path):
    log, settings, folds = ktfast.read_log(path), None, []
    for run in range(1, splits.FOLDS + 1):
        training, validation, test = map(log.take, splits.rotate(splits.folds(log, 0), run))
        *known, (features, _) = boosting.tables(training, validation, test)
        settings = settings or boosting.tuned(*known)
        theirs = boosting.Boosted(*known, **settings).probabilities(features)
        ours = ktfast.fit(training, validation=validation, progress=False).probabilities(test)
        folds.append((test.lengths, test.correct, ours, theirs))
    aucs = np.mean([[metrics.score(y, p)["auc"] for p in both] for _, y, *both in folds], 0)
    lead, low, high = metrics.paired_interval(folds)
    row = {
        "log": Path(path).name.split(".")[0],
        "deep-irt-plus": f"{aucs[0]:.4f}",
        "LightGBM": f"{aucs[1]:.4f}",
        "lead": f"{lead:+.4f} [{low:+.4f}, {high:+.4f}]",
    }
    print(row, settings, file=sys.stderr, flush=True)
    return row, lead


if __name__ == "__main__":
    warnings.simplefilter("ignore", ktfast.KtfastWarning)
    rows, leads = zip(*map(compared, sys.argv[1:]), strict=True)
    print(markdown(rows))
    sys.exit(int(min(leads) < LEAD))
