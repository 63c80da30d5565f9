"""Training in several processes, under torchrun."""

import atexit
import gc
import importlib
import os

import torch
from torch import distributed


def join(device: torch.device) -> None:
    """Joins the other processes that torchrun started, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # The optimizer imports this later, and its default arguments would keep the group alive.
        importlib.import_module("torch.distributed.nn")
        # Some models train on the CPU, whatever the device.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)


def _leave() -> None:
    """The group's threads end only once nothing refers to it. One that still held a tensor as
    Python shut down would abort the process, and torchrun would then stop the others."""
    gc.collect()
    if distributed.is_initialized():
        distributed.destroy_process_group()


def rank_and_count() -> tuple[int, int]:
    """This process's number, and how many are training together."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
