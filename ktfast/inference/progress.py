"""All that is kept of a live student, and its form as bytes."""

import math
import struct
import zlib
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from ktfast.errors import KtfastError
from ktfast.inference import storage
from ktfast.inference.trained import Trained
from ktfast.models.state import State
from ktfast.ops.kernels.backends import cpu_kernels

ANOTHER_MODEL = (
    "saved by another model; rebuild the states from the students' answers with tracer.advance(log)"
)
_MAGIC = b"ktfs"
# The magic, the format, the start of the model's fingerprint, and the body's size when unpacked.
_HEADER, _CHECKSUM = struct.Struct("<4sH12sI"), struct.Struct("<I")


class Progress(NamedTuple):
    """It is replaced whole, so another thread never sees half an update."""

    state: State
    answers: int = 0
    unseen: int = 0
    last_time: float = math.nan
    practised: bytes = b""  # a ledger of each skill's count of answers, and its last time
    applied: bytes = b""  # marks of the latest logs that were taken in

    def on_skills(self, skills: NDArray) -> tuple[NDArray, NDArray]:
        """Their counts of answers, and their last times."""
        found = cpu_kernels.recall([self.practised], 0 * skills, skills, [0, math.nan])
        return found[:, 0], found[:, 1]


class Packer:
    """A header, the parts compressed with Zstandard, and a CRC-32 of both."""

    def __init__(self, tracer: Trained) -> None:
        self.model = bytes.fromhex(tracer.fingerprint)[:12]
        self.initial = tracer.model.initial_state()
        self.names = sorted(self.initial)
        self.counts = struct.Struct(f"<qqd{2 + len(self.names)}I")  # and then each part's size
        self.codec = pa.Codec("zstd", 3)

    def pack(self, progress: Progress) -> bytes:
        parts = [progress.practised, progress.applied]
        parts += [_as_bytes(progress.state[name]) for name in self.names]
        body = b"".join([self.counts.pack(*progress[1:4], *map(len, parts)), *parts])
        header = _HEADER.pack(_MAGIC, storage.FORMAT_VERSION, self.model, len(body))
        packed = header + self.codec.compress(body, asbytes=True)
        return packed + _CHECKSUM.pack(zlib.crc32(packed))

    def unpack(self, saved: bytes) -> Progress:
        if len(saved) < _HEADER.size + _CHECKSUM.size or not saved.startswith(_MAGIC):
            raise KtfastError("these bytes are not a student's state, as Student.to_bytes gives it")
        packed = saved[: -_CHECKSUM.size]
        if _CHECKSUM.pack(zlib.crc32(packed)) != saved[len(packed) :]:
            raise KtfastError("this student's state is damaged: it does not match its checksum")
        _, version, model, size = _HEADER.unpack_from(packed)
        storage.check_version(version, "this student's state")
        if model != self.model:
            raise KtfastError(f"this student's state was {ANOTHER_MODEL}")
        body = self.codec.decompress(packed[_HEADER.size :], size, asbytes=True)
        answers, unseen, last_time, *sizes = self.counts.unpack_from(body)
        ends = accumulate(sizes, initial=self.counts.size)
        practised, applied, *parts = (body[start:end] for start, end in pairwise(ends))
        state = {
            name: _from_bytes(part, self.initial[name])
            for name, part in zip(self.names, parts, strict=True)
        }
        return Progress(state, answers, unseen, last_time, practised, applied)


def _as_bytes(part: Any) -> bytes:
    if isinstance(part, list):
        return part[0]
    return part.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()


def _from_bytes(content: bytes, like: Any) -> Any:
    if isinstance(like, list):
        return [content]
    part = torch.empty(like.shape, dtype=like.dtype, device="cpu")
    part.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(content, np.uint8)
    return part.to(like.device)
