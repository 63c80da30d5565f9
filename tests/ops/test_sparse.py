import pytest
import torch
from torch.nn.functional import linear

from ktfast.ops.accuracy import relative_error
from ktfast.ops.sparse import sparse_linear


@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.parametrize(("depth", "width"), [(1, 1), (58, 803), (256, 21)])
def test_it_equals_a_dense_layer(depth, width, twice, device, set_threads):
    set_threads(3)
    torch.manual_seed(0)
    inputs = (torch.randn(300, depth) * (torch.rand(300, depth) < 0.1)).to(device)
    inputs[0] = 1
    shapes = (width, depth), (width,)
    parameters = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    results = []
    for layer in sparse_linear, linear:
        outputs = layer(inputs, *parameters)
        grads = torch.autograd.grad(outputs.square().sum(), parameters, create_graph=twice)
        if twice:
            grads = torch.autograd.grad(sum(each.square().sum() for each in grads), parameters)
        results.append([outputs, *grads])
    assert max(map(relative_error, *results)) < 1e-5
