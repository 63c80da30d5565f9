"""Writes a file whole or not at all, and never over something that must stay."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ktfast.errors import KtfastError

MANIFEST = "model.json"
_DRAFT, _LOCK = ".draft-", ".lock"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise KtfastError(f"cannot write {path}: {error.strerror or error}") from error


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses a folder, one of `inputs`, or a place in a saved model."""
    with _writing(path):
        if path.is_dir():
            raise KtfastError(f"{path} is a folder; name a file to write")
        if path.is_file() and any(each.exists() and each.samefile(path) for each in inputs):
            raise KtfastError(f"{path} is one of the inputs; choose another file")
        for folder in path.parent, Path(os.path.realpath(path)).parent:
            if (folder / MANIFEST).exists() and any(folder.glob("weights-*.safetensors")):
                raise KtfastError(
                    f"{path} is inside a saved model; choose a file in another folder"
                )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft of the same name, which then takes the place and the mode of `path`.

    A link stays, and the file that it leads to is replaced.
    """
    with _writing(path):
        if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
            yield path
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as folder:
            draft = Path(folder, path.name)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def locked(folder: Path, wait: float) -> Iterator[None]:
    """Keeps other writers out of a model's folder, waiting that many seconds for one to finish."""
    import filelock  # slow to import

    if folder.exists() and not folder.is_dir():
        raise KtfastError(f"{folder} is a file; a model is saved as a folder")
    with ExitStack() as stack:
        with _writing(folder):
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                stack.callback(_remove_if_empty, folder)
            try:
                stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=wait))
            except filelock.Timeout:
                raise KtfastError(
                    f"another run is writing to {folder}; wait for it, or choose another folder"
                ) from None
            stack.callback((folder / _LOCK).unlink, missing_ok=True)
            if (folder / MANIFEST).exists() or any(folder.glob("*.safetensors")):
                for draft in folder.glob(f"{_DRAFT}*/"):  # left by a run that was killed
                    shutil.rmtree(draft, ignore_errors=True)
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
