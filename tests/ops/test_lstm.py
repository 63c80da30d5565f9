"""Every build of the CPU's LSTM against float64."""

import pytest
import torch

from ktfast.ops import lstm, reference
from ktfast.ops.accuracy import relative_error
from ktfast.ops.kernels import backends


@pytest.fixture(autouse=True)
def only_on_the_cpu(device):
    if not backends.backend_for(device).is_cpu:
        pytest.skip("a GPU runs PyTorch's LSTM")


def fused(gates, weight, hidden, cell, lengths):
    return lstm.lstm_scan(gates, weight, hidden, cell, lengths, lstm.arranged(weight))


def results(scan, lengths, dim, dtype, twice=False):
    torch.manual_seed(0)
    gates, weight = torch.randn(sum(lengths), 4 * dim), torch.randn(4 * dim, dim) / dim**0.5
    inputs = [
        each.to(dtype).requires_grad_()
        for each in (gates, weight, *torch.randn(2, len(lengths), dim))
    ]
    outputs = scan(*inputs, torch.tensor(lengths))
    seeds = [torch.randn(each.shape).to(dtype) for each in outputs]
    grads = torch.autograd.grad(outputs, inputs, seeds, create_graph=twice)
    if twice:
        grads = torch.autograd.grad(sum(each.square().sum() for each in grads), inputs)
    return [*outputs, *grads]


@pytest.mark.parametrize(
    ("lengths", "dim"),
    [([1], 1), ([3, 9, 0, 1, 9], 19), ([4, 4], 32), ([12, 5, 7, 2], 200), ([1, 2, 3] * 45, 100)],
)
def test_the_lstm_matches_float64_with_any_threads(lengths, dim, set_threads):
    expected, runs = results(reference.lstm_scan, lengths, dim, torch.float64), []
    for threads in 1, 4:
        set_threads(threads)
        runs.append(results(fused, lengths, dim, torch.float32))
        assert max(map(relative_error, runs[-1], expected)) < 1e-5
    assert all(map(torch.equal, runs[0][:4], runs[1][:4]))


def test_second_derivatives():
    found = results(fused, [3, 2], 5, torch.float32, twice=True)
    expected = results(reference.lstm_scan, [3, 2], 5, torch.float64, twice=True)
    assert max(map(relative_error, found, expected)) < 1e-5
