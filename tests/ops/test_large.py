"""Sizes that are too slow for the emulator: long histories, threads, and the memory budget."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ktfast.ops.accuracy import TOLERANCE
from ktfast.ops.kernels import backends, buffers
from ktfast.ops.verify import Case, differentiate, errors

BUSY = [
    Case((90, 200, 7, 0, 130, 64), 50, 96, shared=True),
    Case((150,), 50, 100),
    Case((30, 11, 25, 0, 18), 20, 50, rounds=2, packed=True),
    Case((12,), 51, 100, rounds=2, lags=2),
]


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("case", BUSY, ids=range(len(BUSY)))
def test_threads_are_accurate_and_repeat_bit_for_bit(case, threads, device, set_threads):
    set_threads(threads)
    assert max(errors(case, device).values()) <= TOLERANCE
    inputs = {name: each.to(device) for name, each in case.inputs().items()}
    first, *others = (differentiate(case.run, inputs) for _ in range(3))
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


@pytest.mark.parametrize(
    "case",
    [
        Case((3000, 1), 5, 7),
        Case((600,), 4, 6, rounds=2, lags=1),
        Case((3,), 256, 256),
        Case((2,), 256, 256, rounds=8, lags=5),
    ],
    ids=range(4),
)
def test_long_and_largest(case, device):
    assert max(errors(case, device).values()) <= TOLERANCE


@given(
    st.builds(
        Case,
        lengths=st.lists(st.integers(0, 12), min_size=1, max_size=4).map(tuple),
        slots=st.integers(2, 70),
        dim=st.integers(2, 140),
        rounds=st.none() | st.integers(0, 4),
        lags=st.integers(0, 3),
        packed=st.booleans(),
        shared=st.booleans(),
    )
)
def test_random_sizes(case):
    assert max(errors(case, torch.device("cpu")).values()) <= TOLERANCE


@pytest.mark.parametrize("steps", [400, 4000])
@pytest.mark.parametrize("rounds", [None, 2])
def test_buffers_stay_within_the_budget(steps, rounds, set_budget, monkeypatch):
    budget, case = 1 << 18, Case((steps, steps // 2), 200, 16, rounds=rounds)
    inputs, sizes = case.inputs(), []
    backend = backends.backend_for(torch.device("cpu"))
    empty = backend.empty

    def watched(shape, *dtype):
        sizes.append(4 * torch.Size(shape).numel() * (tuple(shape[-2:]) == (200, 16)))
        return empty(shape, *dtype)

    monkeypatch.setattr(backend, "empty", watched)
    differentiate(case.run, inputs)
    assert max(sizes) > budget
    sizes.clear()
    set_budget(budget)
    differentiate(case.run, inputs)
    assert 0 < max(sizes) <= budget


def test_a_buffer_is_reused_only_when_nothing_refers_to_it():
    shape = (buffers.SMALLEST,)
    view = buffers.empty(shape).fill_(1)[5:]
    address = view.data_ptr() - 20
    other = buffers.empty(shape).fill_(2)
    assert other.data_ptr() != address and (view == 1).all()
    del view
    assert buffers.empty(shape).data_ptr() == address
