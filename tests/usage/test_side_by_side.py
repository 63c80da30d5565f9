"""Runs that share a device give the results of running in turn."""

import threading

import pytest
import torch

import ktfast
from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.training import turns

DROPOUT = {"hidden": 4, "dim": 4, "epochs": 2, "dropout": 0.5}


@pytest.fixture(scope="module")
def log(answers):
    return ktfast.read_log(answers).take(range(15), first=12)


def test_folds_with_dropout_give_the_same_scores(log):
    def losses(width):
        result = ktfast.cross_validate(log, "dkt", side_by_side=width, progress=False, **DROPOUT)
        return [(each["loss"], each["validation"]["training_loss"]) for each in result["folds"]]

    before = torch.get_rng_state()
    assert losses(3) == losses(1) and torch.equal(torch.get_rng_state(), before)


def test_a_search_finds_the_same_settings(log):
    pytest.importorskip("optuna")
    first, second = (ktfast.tune(log, "bkt", trials=7, epochs=1, side_by_side=n) for n in (1, 4))
    assert first["settings"] == second["settings"] and first["trials"] == 7


def test_jobs_interleave_and_those_that_do_not_fit_wait():
    running, most = set(), []

    def job(number):
        if len(running) == 2:
            raise torch.cuda.OutOfMemoryError
        running.add(number)
        while len(running) < 2 and not most:
            turns.pause()
        most.append(len(running))
        for _ in range(20):
            turns.pause()
        running.remove(number)
        return number

    jobs = [lambda number=number: job(number) for number in range(6)]
    assert turns.run(jobs, devices.CPU, 4) == [*range(6)] and max(most) == 2


def test_a_job_that_never_fits_says_so():
    def job():
        raise torch.cuda.OutOfMemoryError

    with pytest.raises(torch.cuda.OutOfMemoryError):
        turns.run([job] * 3, devices.CPU, 2)


def test_a_failure_stops_the_others():
    def endless():
        while True:
            turns.pause()

    def failing():
        raise KtfastError("no good")

    threads = threading.active_count()
    with pytest.raises(KtfastError, match="no good"):
        turns.run([endless, failing, endless], devices.CPU, 2)
    assert threading.active_count() <= threads
    with pytest.raises(KtfastError, match="side_by_side must be"):
        turns.run([failing], devices.CPU, 0)
