"""What users wait for outside the kernels: start-up, reading, and large logs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from summary import OURS

import ktfast

# Prints its own peak memory. The child's getrusage would count the parent's too.
PREPARE = """
import re, sys, ktfast.training.fitting
from ktfast.data import splits, vocabulary
log = ktfast.read_log(sys.argv[1])
sides = [log.take(side) for side in splits.hold_out(log, 0.2, 0)]
words = vocabulary.Vocabulary.of(sides[0], True, "skill")
answers = sum(len(words.encode(side).correct) for side in sides)
print(log.digest, answers, re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
"""
# The same for predict's own work: reading, and laying probabilities out in the input's order.
REORDER = """
import re, sys, numpy as np, ktfast.training.fitting
from ktfast.data import predictions
log = ktfast.read_log(sys.argv[1])
frame = predictions.in_input_order(log, np.zeros(len(log), np.float32))
ordered = len(frame) * frame["row"].is_monotonic_increasing
print(log.digest, ordered, re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
"""
JOBS = {"read, split and encode": PREPARE, "read, and order the predictions": REORDER}


def test_help(measure):
    command = [sys.executable, "-m", "ktfast", "--help"]
    measure(
        "ktfast --help",
        OURS,
        lambda: subprocess.run(command, check=True, capture_output=True),
        memory=False,
        limit="300 ms",
    )


def test_demo(measure):
    command = [sys.executable, "-m", "ktfast", "demo"]
    measure(
        "ktfast demo",
        OURS,
        lambda: subprocess.run(command, check=True, capture_output=True),
        rounds=1,
        memory=False,
        limit="60 s",
    )


def junyi_like(rows, first):
    """Its columns, in no order, with a hundred answers a student."""
    random = np.random.default_rng(first)
    names = pa.array([f"adding_and_subtracting_{i}" for i in range(722)])
    counts = {
        name: random.integers(1, 9, rows)
        for name in (
            "problem_type",
            "problem_number",
            "time_taken_attempts",
            "count_attempts",
            "count_hints",
            "points_earned",
        )
    }
    flags = {
        name: random.random(rows) < 0.8
        for name in (
            "topic_mode",
            "suggested",
            "review_mode",
            "correct",
            "hint_used",
            "earned_proficiency",
        )
    }
    ids = {
        "exercise": names.take(random.integers(722, size=rows)),
        "time_done": random.integers(135 * 10**13, 142 * 10**13, rows),
    }
    return pa.table(ids | counts | flags | {"time_taken": random.integers(1, 300, rows)})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("rows", [2_500_000, 25_000_000])
@pytest.mark.parametrize("job", JOBS, ids=["prepare", "reorder"])
def test_reading(job, rows, tmp_path, measure):
    path, printed = tmp_path / "junyi.csv", []
    with path.open("wb") as file:
        for first in range(0, rows, 500_000):
            part = junyi_like(500_000, first).append_column(
                "user_id", [np.random.default_rng(first + 1).integers(rows // 100, size=500_000)]
            )
            pyarrow.csv.write_csv(
                part, file, pyarrow.csv.WriteOptions(include_header=not first, quoting_style="none")
            )
    result = measure(
        f"{rows:,}-row CSV: start Python, {job}",
        OURS,
        lambda: printed.extend(
            subprocess.check_output([sys.executable, "-c", JOBS[job], path]).split()
        ),
        rounds=1,
        memory=False,
        limit="30 s, 3 GB" * (rows > 10**7),
    )
    path.unlink()
    assert int(printed[1]) == rows
    result["bytes"] = 1024 * int(printed[2])


@pytest.mark.parametrize(("items", "longest"), [(100_000, 10_000), (1_000_000, 100_000)])
def test_many_items_and_a_long_history(items, longest, device, measure):
    random, rows = np.random.default_rng(0), items * 5 // 4
    item = random.permutation(rows) % items
    student = np.maximum(np.arange(rows) - longest + 100, 0) // 100
    log = ktfast.read_log(
        pd.DataFrame(
            {
                "student": student,
                "item": item,
                "skill": item % 100,
                "correct": random.random(rows) < 0.3 + item % 100 / 200,
            }
        )
    )
    scores = []
    job = f"{items:,} items, a history of {longest:,}: one epoch, then evaluate"
    measure(
        job,
        OURS,
        lambda: scores.append(
            ktfast.fit(log, epochs=1, device=device, progress=False).evaluate(log)
        ),
        rounds=1,
        memory=False,
    )
    assert scores[0]["auc"] > 0.6
