"""Many students' states in one file: each one's bytes, end to end."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktfast import files
from ktfast.errors import KtfastError
from ktfast.inference import migrations, storage
from ktfast.inference.progress import ANOTHER_MODEL, Progress
from ktfast.inference.serving import Server

KIND = "student state"


def write(tracer: Server, ids: list[str], states: Iterable[bytes], path: Path) -> None:
    files.check_output(path)
    packed, ends = bytearray(), []
    for each in states:
        packed += each
        ends.append(len(packed))
    tensors = {
        "packed": torch.from_numpy(np.frombuffer(packed, np.uint8)),
        "ends": torch.from_numpy(np.array(ends, np.int64)),
    }
    storage.save_tensors(path, KIND, tensors, {"model": tracer.fingerprint, "ids": ids})


def read(tracer: Server, path: Path) -> Iterator[tuple[str, bytes]]:
    tensors, facts = storage.load_tensors(path, KIND)
    if facts["model"] != tracer.fingerprint:
        raise KtfastError(f"{path} was {ANOTHER_MODEL}")
    if facts["format_version"] < 3:
        return _read_older(tracer, tensors, facts)
    packed, bounds = tensors["packed"].numpy(), pairwise([0, *tensors["ends"].tolist()])
    return zip(facts["ids"], (packed[start:end].tobytes() for start, end in bounds), strict=True)


def _read_older(
    tracer: Server, tensors: dict[str, Tensor], facts: dict[str, Any]
) -> Iterator[tuple[str, bytes]]:
    ids = [name for name, *_ in facts["students"]]
    if facts["format_version"] == 1:
        ids = migrations.distinct_ids(ids)
    for row, (_, answers, unseen) in enumerate(facts["students"]):
        own = {name: each[row : row + 1] for name, each in tensors.items()}
        state, practised = migrations.student(tracer.model, own, len(tracer.vocabulary.skills) + 1)
        yield ids[row], tracer.packer.pack(Progress(state, answers, unseen, practised=practised))
