"""Files that survive a crash: saved models, training checkpoints and student states.

Each is safetensors and JSON, never pickle, and appears under its name only when complete.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ktfast.errors import KtfastError
from ktfast.files import MANIFEST, replacing, write_bytes
from ktfast.inference import migrations

FORMAT_VERSION = 3
CHECKPOINT = "checkpoint.safetensors"
_PARTS = {"weights": "safetensors", "vocabulary": "json"}


def _json(value: Any, indent: int | None = None) -> bytes:
    return json.dumps(value, indent=indent).encode() + b"\n"


def _plain(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, so those are copied."""
    plain, seen = {}, set()
    for name, each in tensors.items():
        each = each.detach().cpu().contiguous()
        address = each.untyped_storage().data_ptr()
        plain[name] = each.clone() if address in seen else each
        seen.add(address)
    return plain


def _part_path(folder: Path, part: str, digest: str) -> Path:
    return folder / f"{part}-{int(digest[:12], 16):012x}.{_PARTS[part]}"


def _check_header(facts: Any, kind: str, path: Path) -> None:
    if not isinstance(facts, dict) or facts.get("format") != f"ktfast {kind}":
        raise KtfastError(f"{path} is not a ktfast {kind}")
    check_version(facts["format_version"], str(path))


def check_version(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise KtfastError(
            f"{what} has format version {version}, and this ktfast reads up to {FORMAT_VERSION}; "
            "upgrade ktfast"
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports whatever goes wrong while opening `path` as damage to it."""
    try:
        yield
    except KtfastError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise KtfastError(
            f"{path} is damaged or unreadable: {type(error).__name__}: {error}"
        ) from error


def refuse_overwrite(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise KtfastError(
            f"{folder} already holds a model; choose another folder, or pass --overwrite "
            "(overwrite=True)"
        )


def fingerprint(weights: dict[str, Tensor], vocabulary: Any, settings: Any) -> str:
    """Identifies a model by its numbers, and not by how a library lays them out in a file."""
    digest = hashlib.sha256(_json([vocabulary, settings]))
    for name in sorted(weights):
        digest.update(weights[name].detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    rest = {name: value for name, value in manifest.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def save_model(
    folder: Path, facts: dict[str, Any], weights: dict[str, Tensor], vocabulary: Any
) -> None:
    """The parts are named by their hashes, so replacing the manifest switches model in one step.

    The caller holds the folder's lock.
    """
    digests = {}
    for part, content in (
        ("weights", safetensors.torch.save(_plain(weights))),
        ("vocabulary", _json(vocabulary)),
    ):
        digests[part] = hashlib.sha256(content).hexdigest()
        write_bytes(_part_path(folder, part, digests[part]), content)
    header = {"format": "ktfast model", "format_version": FORMAT_VERSION, "sha256": digests}
    manifest = header | facts
    write_bytes(folder / MANIFEST, _json(manifest | {"checksum": _checksum(manifest)}, indent=1))
    for part, suffix in _PARTS.items():
        for path in folder.glob(f"{part}-{'[0-9a-f]' * 12}.{suffix}"):
            if path != _part_path(folder, part, digests[part]):
                path.unlink()


def load_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor], Any]:
    if not os.path.isfile(folder / MANIFEST):
        raise KtfastError(f"{folder} is not a saved model: it has no {MANIFEST}")
    facts = json.loads((folder / MANIFEST).read_bytes())
    _check_header(facts, "model", folder)
    contents = {}
    for part in _PARTS:
        path = _part_path(folder, part, facts["sha256"][part])
        contents[part] = path.read_bytes()
        if hashlib.sha256(contents[part]).hexdigest() != facts["sha256"][part]:
            raise KtfastError(f"{folder} is damaged: {path.name} does not match its checksum")
    weights = safetensors.torch.load(contents["weights"])
    vocabulary = json.loads(contents["vocabulary"])
    if facts["format_version"] == 1:
        intact = fingerprint(weights, vocabulary, facts["config"]) == facts["fingerprint"]
        facts["record"]["reading"] = migrations.reading(vocabulary)
        vocabulary = migrations.vocabulary(vocabulary)
    else:
        intact = _checksum(facts) == facts["checksum"]
    if not intact:
        raise KtfastError(
            f"{folder} is damaged: {MANIFEST} has been edited, and does not match its checksum; "
            "undo the edit, or train with the new settings"
        )
    return facts, weights, vocabulary


def save_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    header = {
        "format": f"ktfast {kind}",
        "format_version": FORMAT_VERSION,
        "sha256": fingerprint(tensors, None, facts),
    }
    metadata = {"ktfast": json.dumps(header | {"facts": facts})}
    with replacing(path) as draft:
        draft.touch()
        usual = draft.stat().st_mode  # safetensors may make its file private
        try:
            safetensors.torch.save_file(_plain(tensors), draft, metadata)  # `save` makes two copies
        except SafetensorError as error:
            raise OSError(str(error)) from error
        draft.chmod(usual)


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors may be mapped from the file. The facts include the `format_version`."""
    with reading(path), safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {}).get("ktfast", "null"))
        _check_header(header, kind, path)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if fingerprint(tensors, None, header["facts"]) != header["sha256"]:
            raise KtfastError(f"{path} is damaged: it does not match its checksum")
    return tensors, header["facts"] | {"format_version": header["format_version"]}
