import importlib
import os

import pytest
import torch

from ktfast import ops
from ktfast.ops.kernels import backends

EMULATED = "KTFAST_TEST_EMULATOR" in os.environ


@pytest.fixture(params=["emulator"] if EMULATED else [*backends.instruction_sets(), "cuda"])
def device(request, monkeypatch):
    """Each build of the kernels in turn. Their buffers start as NaN, so a missed write fails."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        backend = backends.backend_for(torch.empty(0, device="cuda").device)
    elif request.param == "emulator":
        backend = backends.Backend(
            importlib.import_module("_cuda"), torch.device("cpu"), "emulated CUDA"
        )
    else:
        backend = backends.cpu_backend(request.param)
    empty = backend.empty
    monkeypatch.setattr(backend, "empty", lambda *buffer: empty(*buffer).fill_(torch.nan))
    with backends.using(backend):
        yield backend.device


@pytest.fixture
def set_budget():
    usual = ops.set_tape_budget(1 << 30)
    yield ops.set_tape_budget
    ops.set_tape_budget(usual)


@pytest.fixture
def set_threads():
    usual = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(usual)
