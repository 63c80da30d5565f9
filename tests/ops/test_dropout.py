import pytest
import torch

from ktfast.ops.dropout import Dropout


def test_dropout_has_its_rate_and_follows_the_seed():
    layer, ones = Dropout(0.2), torch.ones(999, 333)
    torch.manual_seed(0)
    first, second = layer(ones), layer(ones)
    assert first.unique().tolist() == [0, 1.25] and first.mean() == pytest.approx(1, abs=0.005)
    torch.manual_seed(0)
    assert torch.equal(layer(ones), first) and not torch.equal(first, second)
    assert layer.eval()(ones) is ones


def test_backward_draws_the_same_mask(device, set_threads):
    set_threads(3)
    x = (1 + torch.rand(333, 301, device=device)).T.requires_grad_()
    dropped = Dropout(0.4)(x)
    torch.testing.assert_close(torch.autograd.grad(dropped, x, x)[0], dropped)
