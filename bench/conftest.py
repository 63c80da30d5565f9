"""`pytest bench` checks, times, and then prints and saves the tables and the plot.

It exits with 1 if a job missed a target or a limit.
"""

from pathlib import Path

import hardware
import pytest
import summary
import torch

import ktfast
from ktfast.inference import devices


def pytest_configure(config):
    config.results = []


def pytest_addoption(parser):
    parser.addoption("--device", help="default: a GPU if there is one")
    parser.addoption(
        "--folds",
        type=Path,
        help="a folder with ASSIST2009's five folds (default: what ktfast fetch cached)",
    )
    parser.addoption("--released", type=Path, help="a built checkout of version 0.1.0")
    parser.addoption("--out", type=Path, default=Path("results/bench"))


@pytest.fixture(scope="session")
def device(pytestconfig):
    return devices.choose(pytestconfig.getoption("device"))


@pytest.fixture(scope="session")
def folds(pytestconfig):
    folder = pytestconfig.getoption("folds")
    try:
        ktfast.read_log(data := sorted(folder.glob("fold*")) if folder else "assist2009")
    except ktfast.KtfastError as error:
        pytest.skip(str(error))
    return data


@pytest.fixture
def measure(benchmark, device, pytestconfig):
    """measure(job, who, run, **facts) times `run` and files the result under the job."""

    def timed(job, who, run, rounds=None, memory=True, **facts):
        def finished():
            run()
            hardware.wait(device)

        added = hardware.added_bytes(finished, device) if memory else None
        if rounds:
            benchmark.pedantic(finished, rounds=rounds)
        else:
            finished()
            benchmark(finished)
        result = {
            "job": job,
            "who": who,
            "seconds": benchmark.stats["median"],
            "bytes": added,
        } | facts
        pytestconfig.results.append(result)
        return result

    torch.manual_seed(0)
    return timed


def missed(config):
    device = devices.choose(config.getoption("device"))
    return summary.missed(config.results, devices.machine(device))


def pytest_sessionfinish(session):
    if session.config.results and missed(session.config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if results := config.results:
        device = devices.choose(config.getoption("device"))
        terminalreporter.write_line(
            summary.write(
                results,
                devices.machine(device),
                hardware.peak_flops(device),
                config.getoption("out"),
            )
        )
        for line in missed(config):
            terminalreporter.write_line(line, red=True)
