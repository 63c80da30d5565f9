"""`check_calls.py DEVICE`: each model trains on the device, and is then used there.

Its predictions and mastery must agree with the CPU's, and online predictions with batch ones.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ktfast
from ktfast.models import MODELS

TOLERANCE = 2e-3  # on a probability


def online(tracer: ktfast.Tracer, history: pd.DataFrame, folder: Path) -> list[float]:
    """One student's answers in turn, with the state saved and opened after each."""
    student, probabilities = tracer.student(), []
    for row in history.itertuples():
        known: dict[str, Any] = {"time": row.time, "features": {"mode": row.mode}}
        probabilities.append(student.predict(row.item, row.skill, **known))
        known["features"]["confidence"] = row.confidence
        student.update(row.item, row.skill, correct=row.correct, **known)
        student.save(folder / "student")
        student = tracer.student(folder / "student")
    return probabilities


def calls(tracer: ktfast.Tracer, answers: pd.DataFrame, folder: Path) -> dict[str, Any]:
    """The numbers that each way of using a model gives."""
    tracer.save_students(tracer.advance(answers), folder / "students")
    student = next(iter(tracer.load_students(folder / "students").values()))
    some = answers["student"].unique()[:1].tolist()
    return {
        "predict": tracer.predict(answers)["probability"],
        "evaluate": tracer.evaluate(answers)["loss"],
        "mastery": tracer.mastery(answers)["probability"],
        "progress": tracer.mastery(answers, after_each=True, students=some)["probability"],
        "rank": np.sort(student.rank(time=answers["time"].max())["probability"]),
        "difficulty": tracer.difficulty()["difficulty"],
    }


def differences(model: str, answers: pd.DataFrame, device: str, folder: Path) -> dict[str, float]:
    training: dict[str, Any] = {"epochs": 1, "device": device, "progress": False}
    vectors = {item: [n % 3, n % 5] for n, item in enumerate(answers["item"].unique())}
    log = ktfast.read_log(
        answers, features=["mode"], after_features=["confidence"], item_features=vectors
    )
    trained = ktfast.fit(log, model, **training)
    ktfast.fit(answers, start=trained, out=folder / "model", **training)
    ktfast.cross_validate(log, model, fold=1, **training)
    tracer, on_cpu = (ktfast.load(folder / "model", each) for each in (device, "cpu"))
    tracer.report(answers, folder / "report.html", students=answers["student"][:1].tolist())
    got, expected = (calls(each, answers, folder) for each in (tracer, on_cpu))
    history = answers[answers["student"] == answers["student"].iloc[0]]
    got["online"], expected["online"] = (
        online(tracer, history, folder),
        on_cpu.probabilities(history),
    )
    return {
        call: float(np.abs(np.array(got[call]) - np.array(expected[call])).max())
        for call in expected
    }


def main(device: str) -> int:
    answers = ktfast.simulate(students=20, items=12, skills=4).answers
    answers = answers[["student", "item", "skill", "correct"]]
    rows = np.arange(len(answers))
    answers = answers.assign(time=1.7e9 + 600 * rows, mode=rows % 3, confidence=rows % 7)
    ktfast.compare(answers, ["bkt", "dkvmn"], fold=1, epochs=1, device=device, progress=False)
    if find_spec("optuna"):
        ktfast.tune(answers, "dkvmn", trials=1, epochs=1, device=device)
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
