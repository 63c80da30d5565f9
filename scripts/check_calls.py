"""`check_calls.py DEVICE`: each model trains on the device, and is then used there.

Its predictions and mastery must agree with the CPU's, and online predictions with batch ones.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ktfast
from ktfast.models import MODELS

TOLERANCE = 2e-3  # on a probability


def online(tracer: ktfast.Tracer, history: pd.DataFrame, folder: Path) -> list[float]:
    """One student's answers in turn, with the state saved and opened after each."""
    student, probabilities = tracer.student(), []
    for row in history.itertuples():
        probabilities.append(student.predict(row.item, row.skill, time=row.time))
        student.update(row.item, row.skill, correct=row.correct, time=row.time)
        student.save(folder / "student")
        student = tracer.student(folder / "student")
    return probabilities


def differences(model: str, answers: pd.DataFrame, device: str, folder: Path) -> dict[str, float]:
    ktfast.fit(answers, model, epochs=1, device=device, out=folder / "model", progress=False)
    tracer, on_cpu = (ktfast.load(folder / "model", each) for each in (device, "cpu"))
    tracer.report(answers, folder / "report.html")
    history = answers[answers["student"] == answers["student"].iloc[0]]
    pairs = {
        "predict": [each.probabilities(answers) for each in (tracer, on_cpu)],
        "mastery": [each.mastery(answers)["probability"] for each in (tracer, on_cpu)],
        "online": [online(tracer, history, folder), tracer.probabilities(history)],
    }
    return {
        call: float(np.abs(np.subtract(*map(np.array, pair))).max()) for call, pair in pairs.items()
    }


def main(device: str) -> int:
    answers = ktfast.simulate(students=60, items=24, skills=4).answers
    answers = answers[["student", "item", "skill", "correct"]]
    answers = answers.assign(time=1.7e9 + 600 * np.arange(len(answers)))
    failed = False
    for model in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            found = differences(model, answers, device, Path(folder))
        agrees = all(each <= TOLERANCE for each in found.values())
        failed |= not agrees
        figures = "  ".join(f"{call} {each:.1e}" for call, each in found.items())
        print(f"{model:<14}{figures}  {'ok' if agrees else 'FAILED'}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
