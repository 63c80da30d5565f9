"""Models whose work is on the host, wherever their weights are."""

import torch

from ktfast.models.base import Model


class HostModel(Model):
    """It has few weights, and works its state out on the host, often from them. A device would
    only wait for that at every step, so it always trains on the CPU."""


def training_device(kind: type[Model], device: torch.device) -> torch.device:
    return torch.device("cpu") if issubclass(kind, HostModel) else device
