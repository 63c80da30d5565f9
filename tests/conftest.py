import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import ktfast
from ktfast.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def real_data():
    """A folder with benchmarks/ and logs/ of real students, which the project cannot ship."""
    folder = Path(os.environ.get("KTFAST_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("no real data; set KTFAST_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def answers():
    return ktfast.simulate(students=60, items=24, skills=4).answers[
        ["student", "order", "item", "skill", "correct"]
    ]


@pytest.fixture(scope="session")
def tracer(answers):
    return ktfast.fit(answers, "deep-irt-hn", epochs=2, progress=False)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its standard output and error."""

    def run(*arguments, status=0):
        capsys.readouterr()
        got = main([str(each) for each in arguments])
        captured = capsys.readouterr()
        assert got == status, captured.err
        return captured

    return run
