"""Training in several processes, under torchrun."""

import atexit
import os

import torch
from torch import distributed


def join(device: torch.device) -> None:
    """Joins the other processes that torchrun started, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Some models train on the CPU, whatever the device.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)


def rank_and_count() -> tuple[int, int]:
    """This process's number, and how many are training together."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
