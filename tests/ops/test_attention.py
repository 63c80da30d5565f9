import numpy as np
import pytest
import torch

from ktfast.ops import attention
from ktfast.ops.accuracy import relative_error


def one_step_at_a_time(keys, values, rates, lengths, strict):
    """(11) to (13), as they are written."""
    keys, values = (each.unflatten(1, (len(rates), -1)) for each in (keys, values))
    reads = []
    for start, length in zip(np.cumsum(lengths) - lengths, lengths, strict=True):
        for now in range(start, start + length):
            seen = torch.arange(start, now + 1 - strict)
            scores = (keys[seen] * keys[now]).sum(-1) / keys.shape[2] ** 0.5
            later = (seen[:, None] < seen).double() @ scores.detach().softmax(0)
            distance = (later * (now - seen)[:, None]).sqrt()
            weights = (scores * (-rates * distance).exp()).softmax(0)
            reads.append((weights[..., None] * values[seen]).sum(0).flatten())
    return torch.stack(reads)


def results(run, tensors, lengths, strict, like):
    *inputs, seed = (each.to(like).requires_grad_() for each in tensors)
    reads = run(*inputs, np.array(lengths), strict)
    return [each.cpu() for each in (reads, *torch.autograd.grad(reads, inputs, seed))]


def draw(lengths, heads, width, spread=1.0):
    torch.manual_seed(0)
    keys, values, seed = torch.randn(3, heads * width, sum(lengths)).mT
    return spread * keys, values, torch.rand(heads), seed


@pytest.mark.parametrize("strict", [False, True])
def test_the_reference_follows_the_equations(strict):
    lengths = [3, 61, 1, 25, 26]
    tensors, like = draw(lengths, 2, 3), torch.zeros(0, dtype=torch.float64)
    found, expected = (
        results(run, tensors, lengths, strict, like)
        for run in (attention.reference, one_step_at_a_time)
    )
    assert max(map(relative_error, found, expected)) < 1e-12


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("lengths", "heads", "width", "spread"),
    [
        ([200, 1, 17, 16, 2], 4, 16, 1),
        ([5, 33], 3, 1, 1),
        ([47, 200], 1, 37, 0.3),
        ([9] * 40, 8, 8, 1),
        ([70], 2, 5, 4),
    ],
)
def test_attention_matches_float64(lengths, heads, width, spread, strict, device, set_threads):
    tensors = draw(lengths, heads, width, spread)
    expected = results(attention.reference, tensors, lengths, strict, torch.zeros(0).double())
    runs = []
    for threads in 1, 3:
        set_threads(threads)
        like = torch.zeros(0, device=device)
        runs.append(results(attention.monotonic_attention, tensors, lengths, strict, like))
    assert all(relative_error(*pair) < 1e-4 for pair in zip(runs[0], expected, strict=True))
    assert device.type != "cpu" or all(map(torch.equal, *runs))


def test_a_strict_step_is_blind_to_its_own_and_later_values(device):
    keys, values, rates, _ = (each.to(device) for each in draw([40], 2, 8))
    changed = torch.cat([values[:21], values[21:] + 1e30])
    reads = [
        attention.monotonic_attention(keys, each, rates, np.array([40]), True)
        for each in (values, changed)
    ]
    assert torch.equal(reads[0][:22], reads[1][:22]) and not reads[0][0].any()
    assert (reads[0][22] != reads[1][22]).all()
