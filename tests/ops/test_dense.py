import pytest
import torch

from ktfast.ops import dense
from ktfast.ops.accuracy import relative_error


@pytest.mark.parametrize(("threads", "biased"), [(1, False), (3, True)])
@pytest.mark.parametrize(("ins", "outs"), [(200, 200), (131, 7), (256, 1), (64, 256)])
def test_linear_matches_float64(ins, outs, threads, biased, device, set_threads, monkeypatch):
    monkeypatch.setattr(dense, "OWN_PRODUCT", True)
    monkeypatch.setattr(dense, "FEWEST_MULTIPLY_ADDS", 0)
    set_threads(threads)
    x, weight, bias, seed = (
        torch.randn(3, 701, ins),
        torch.randn(ins, outs).T,
        torch.randn(outs + 1)[1:],
        torch.randn(outs, 701, 3).permute(2, 1, 0),
    )
    results = []
    for dtype in torch.float32, torch.float64:
        inputs = [
            each.to(device, dtype).requires_grad_() for each in (x, weight, bias)[: 2 + biased]
        ]
        out = dense.linear(*inputs)
        assert ("_Linear" in out.grad_fn.name()) == (
            dtype is torch.float32 and device.type == "cpu"
        )
        results.append([out, *torch.autograd.grad(out, inputs, seed.to(out))])
    assert max(map(relative_error, *results)) < 1e-5


def test_dropout_has_its_rate_and_follows_the_seed():
    layer, ones = dense.Dropout(0.2), torch.ones(999, 333)
    torch.manual_seed(0)
    first, second = layer(ones), layer(ones)
    assert first.unique().tolist() == [0, 1.25] and first.mean() == pytest.approx(1, abs=0.005)
    torch.manual_seed(0)
    assert torch.equal(layer(ones), first) and not torch.equal(first, second)
    assert layer.eval()(ones) is ones
