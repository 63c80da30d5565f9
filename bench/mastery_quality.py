"""`python bench/mastery_quality.py LOG...`: whether the default model's mastery can be acted on.

Each log's students are held out in turn, as in `ktfast cv`. It exits with 1 if a limit is passed.
"""

import copy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ktfast
from ktfast.data import splits
from ktfast.inference import metrics
from ktfast.training.tables import markdown

SITTING_GAP, HISTORIES = 1800, 40  # seconds; and how many of each fold are tried both ways
LIMITS = {"wrong above right": 0.002, "5 above 20": 0.01, "calibration error": 0.02}


def take_in(tracer, student, rows):
    measures = {name: rows[name] for name in tracer.vocabulary.measures if name != "time"}
    time = pd.to_datetime(rows["time"], unit="s") if "time" in rows else None
    ids = rows["item"], rows["skill"]
    tracer.update_each(
        [student] * len(rows), *ids, correct=rows["correct"] == 1, time=time, **measures
    )


def chances(student, at=None):
    return student.mastery(at).set_index("skill")


def reversals(tracer, history, random):
    """Whether a wrong answer leaves more than a right one, and five right more than twenty."""
    cut, student = random.integers(len(history)), tracer.student()
    take_in(tracer, student, history[:cut])
    found = []
    for outcome, times in (0, 1), (1, 1), (1, 5), (1, 20):
        twin = copy.copy(student)
        take_in(tracer, twin, history.iloc[[cut] * times].assign(correct=outcome))
        found.append(chances(twin)["probability"])
    return (found[0] > found[1] + 0.005).any(), (found[2] > found[3]).any()


def next_first_tries(tracer, history):
    """Each sitting's first tries at new items of practised skills, and mastery as it began."""
    student = tracer.student()
    history = history.assign(new=~history["item"].duplicated())
    for _, sitting in history.groupby((history["time"].diff() >= SITTING_GAP).cumsum()):
        then = chances(student, pd.Timestamp(sitting["time"].iloc[0], unit="s")).query(
            "answers > 0"
        )
        skills = sitting["skill"].str.split("~~")
        is_first = ~skills.explode().duplicated().groupby(level=0).any()
        tries = sitting[is_first & sitting["new"] & sitting["skill"].isin(then.index)]
        yield from zip(tries["correct"], then["probability"][tries["skill"]], strict=True)
        take_in(tracer, student, sitting)


def on_log(path):
    """Mastery is fitted before any gradient step, so none is taken."""
    log, random, reversed_, tries = ktfast.read_log(path), np.random.default_rng(0), [], []
    for run in range(1, splits.FOLDS + 1):
        training, validation, test = map(log.take, splits.rotate(splits.folds(log, 0), run))
        tracer = ktfast.fit(training, validation=validation, epochs=0, progress=False)
        histories = [rows for _, rows in test.to_frame().groupby("student")]
        for index in random.integers(len(histories), size=HISTORIES):
            reversed_.append(reversals(tracer, histories[index], random))
        if "time" in log.measures:
            tries += [pair for each in histories for pair in next_first_tries(tracer, each)]
    shares = np.mean(reversed_, 0)
    row = {
        "log": Path(path).name.split(".")[0],
        "wrong above right": shares[0],
        "5 above 20": shares[1],
    }
    error = metrics.score(*map(np.array, zip(*tries, strict=True)))["ece"] if tries else np.nan
    return row | {"first tries": len(tries), "calibration error": error}


def on_simulation(skills, items=100):
    """The mean correlation, within a new student, of true ability and that before each answer."""
    answers = ktfast.simulate(2200, items, skills=skills).answers
    columns, new = ["student", "order", "item", "skill", "correct"], answers[2000 * items :]
    row = {"skills": skills}
    for model in "deep-irt-plus", "tirt":
        tracer = ktfast.fit(answers[: 2000 * items][columns], model, progress=False)
        found = tracer.mastery(new[columns], after_each=True).astype({"student": str, "skill": str})
        both = new.merge(found.assign(order=found["answer"] + 1), on=["student", "order", "skill"])
        row[model] = both.groupby("student")["ability"].corr(both["true_ability"]).mean()
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore", ktfast.KtfastWarning)
    logs, simulated = [*map(on_log, sys.argv[1:])], [*map(on_simulation, (1, 5))]
    for rows in logs, simulated:
        print(markdown(pd.DataFrame(rows).round(4).map(str).to_dict("records")), end="\n\n")
    missed = any(row[name] > limit for row in logs for name, limit in LIMITS.items())
    sys.exit(int(missed or any(row["deep-irt-plus"] < row["tirt"] for row in simulated)))
