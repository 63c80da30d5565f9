"""Live students: single steps, many at once, ranking, mastery, and the memory of their states."""

import itertools
import subprocess
import sys
import timeit
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from summary import OURS

import ktfast

# Prints, in kB, its memory with the model and the log open, and then its peak.
ADVANCE = """
import re, sys, ktfast
def memory(kind):
    return re.findall(kind + r":\\s*(\\d+)", open("/proc/self/status").read())[0]
folder, reloads = sys.argv[1:]
tracer = ktfast.load(folder + "/model", "cpu")
log = tracer.read(folder + "/log.parquet")
print(memory("VmRSS"))
students = tracer.advance(log)
tracer.save_students(students, folder + "/students")
if reloads:
    assert len(tracer.load_students(folder + "/students")) == len(students)
print(memory("VmHWM"))
"""


@pytest.fixture
def one_core():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def random_log(students, length, skills, items=None):
    """With a clock. Each item, or else each skill, is answered at least once if there is room."""
    random, rows = np.random.default_rng(0), np.arange(students * length)
    question = random.permutation(len(rows)) % (items or skills)
    log = {
        "student": rows // length,
        "skill": (question % skills).astype(str),
        "correct": random.random(len(rows)) < 0.4 + question % 5 / 10,
        "time": 1.7e9 + 100 * rows,
    }
    return pd.DataFrame(log | ({"item": question.astype(str)} if items else {}))


def trained(log):
    held_out = log[:300].assign(student=-1)
    return ktfast.fit(log, validation=held_out, epochs=1, device="cpu", progress=False)


@pytest.mark.parametrize(
    "model", ["deep-irt-plus", "deep-irt-hn", "deep-irt-di", "deep-irt", "dkvmn", "dkt"]
)
def test_online(model, measure, one_core):
    answers = ktfast.simulate(50, 400, skills=100).answers
    student = ktfast.fit(answers, model, epochs=1, device="cpu", progress=False).student()
    questions = itertools.cycle(answers[["item", "skill", "correct"]].to_numpy().tolist())

    def step():
        item, skill, correct = next(questions)
        student.predict(item, skill)
        student.update(item, skill, correct=correct)

    job = f"{model}: predict + update, one core"
    measure(job, OURS, step, memory=False, limit="200 µs" * (model != "dkt"))


def test_online_with_times(measure, one_core):
    log = random_log(50, 400, 100, 400).assign(response_time=lambda log: log.index % 50 + 1.0)
    student, clock = trained(log).student(), itertools.count(1.8e9)
    answers = itertools.cycle(log[["item", "correct", "response_time"]].to_numpy().tolist())

    def step():
        (item, correct, taken), now = next(answers), next(clock)
        student.predict(item, time=now)
        student.update(item, correct=correct, time=now, response_time=taken)

    job = "deep-irt-plus: predict + update with times, one core"
    measure(job, OURS, step, memory=False, limit="200 µs")


@pytest.mark.parametrize("count", [10_000, 100_000])
@pytest.mark.parametrize("call", ["predict_each", "update_each"])
def test_many_at_once(call, count, measure, one_core):
    log = random_log(count, 20, 100, 5000)
    tracer, updates = trained(log[:40_000]), call == "update_each"
    run = partial(
        getattr(tracer, call), tracer.advance(log).values(), log["item"][:count], time=2e9
    )
    measure(
        f"{call}: {count:,} students, one core",
        OURS,
        partial(run, correct=True) if updates else run,
        rounds=3,
        memory=False,
        limit=f"{count / 100_000} s" * (not updates),
    )


@pytest.mark.parametrize(("skills", "items"), [(8000, None), (100, 27_000)])
def test_rank(skills, items, measure):
    log = random_log(300, 100, skills, items)
    student = trained(log).advance(log[:100])["0"]
    job = f"rank: {items or skills:,} {'items' if items else 'skills'}"
    measure(job, OURS, lambda: student.rank(time=2e9), memory=False, limit="50 ms")
    assert len(student.rank()) == (items or skills)


def test_mastery_of_ten_times_the_skills(pytestconfig):
    seconds = []
    for skills in 800, 8000:
        log = ktfast.read_log(random_log(200, 50, skills))
        tracer = trained(log.to_frame())
        seconds.append(min(timeit.repeat(partial(tracer.mastery, log), number=1, repeat=3)))
        job = f"mastery: 200 students, {skills:,} skills"
        pytestconfig.results.append(
            {"job": job, "who": OURS, "seconds": seconds[-1], "bytes": None}
        )
    assert seconds[1] <= 12 * seconds[0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("students", "length", "skills", "items", "whole", "limit"),
    [(4000, 10, 8000, None, False, "0.1 GB"), (100_000, 20, 100, 5000, True, "1.5 GB")],
)
def test_memory_of_states(students, length, skills, items, whole, limit, tmp_path, measure):
    log, printed = random_log(students, length, skills, items), []
    trained(log[:40_000]).save(tmp_path / "model")
    log.to_parquet(tmp_path / "log.parquet")
    command = [sys.executable, "-c", ADVANCE, tmp_path, "reload" * whole]
    work = "advance, save, reload; peak" if whole else "advance, save; added"
    result = measure(
        f"{students:,} students of {length} answers, {skills:,} skills: start Python, {work}",
        OURS,
        lambda: printed.extend(map(int, subprocess.check_output(command).split())),
        rounds=1,
        memory=False,
        limit=limit,
    )
    result["bytes"] = 1024 * (printed[1] - printed[0] * (not whole))
