"""Runs networks of one shape as a batch, for a device on which launches cost more than sums."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def abreast(networks: Sequence[nn.Sequential], rows: Tensor) -> Tensor:
    """`[networks, outputs, R]`: each network on all of `rows [R, inputs]`.

    Their layers are `nn.Linear`, or act on each number by itself.
    """
    count = len(networks)
    alike = [*zip(*(each.parameters() for each in networks), strict=True)]
    packed = torch.cat([each.flatten() for group in alike for each in group])
    parts = iter(packed.split([count * group[0].numel() for group in alike]))
    columns = rows.T.expand(count, -1, -1)
    for layer in networks[0]:
        if isinstance(layer, nn.Linear):
            weight, bias = (next(parts).view(count, layer.out_features, -1) for _ in range(2))
            columns = torch.baddbmm(bias, weight, columns)
        else:
            columns = layer(columns)
    return columns
