"""`fit`: splits the students, runs the trainer, and keeps the run safe on disk."""

import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ktfast import files
from ktfast.data import splits
from ktfast.data.log import Log
from ktfast.data.read import as_log
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError, warn
from ktfast.inference import devices, storage
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import Data, build_model
from ktfast.models import DEFAULT_MODEL, ModelSpec, model_class
from ktfast.models.base import Model
from ktfast.models.settings import Settings, protocol_notice
from ktfast.training import processes
from ktfast.training.callbacks import Callback, Epoch, ask_to_stop, check_callbacks
from ktfast.training.code_hash import code_hash, hashes_held
from ktfast.training.keywords import takes_settings
from ktfast.training.settings import resolve
from ktfast.training.trainer import Trainer
from ktfast.version import VERSION


@takes_settings
def fit(
    data: Data,
    model: "ModelSpec | None" = None,
    *,
    validation: Data | None = None,
    protocol: str | None = None,
    start: Tracer | None = None,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    device: devices.Device = None,
    progress: bool = True,
    **settings: Any,
) -> Tracer:
    """Trains a model, and returns it as it was at its best epoch on the validation students.

    Args:
        data: A log, or whatever `read_log` reads.
        model: A model's name, a subclass of `Model`, or `"package.module:Class"`. By default that
            of `start`, or else deep-irt-plus.
        validation: The students to pick the epoch on; by default a share of those in `data`.
        protocol: As for `read_log`; by default the log's own.
        start: A model to go on training, with its settings. It takes on new items and skills.
        out: A folder to save each epoch in. The same call resumes a run that was interrupted.
        overwrite: Whether to replace a model, or another unfinished run, in `out`.
        callbacks: Functions to call with an `Epoch` after each one. If any returns True, training
            ends as if it had run out of patience. Under torchrun only the first process calls them.
        device: Such as "cpu" or "cuda:1"; by default a GPU if there is one.
        progress: Whether to print each epoch to standard error.
        **settings: The model's own options. A model may have its own defaults for the settings
            above; `ktfast info` lists both.

    Returns:
        The trained model, whose `record` has its validation scores and each epoch's history.

    Raises:
        TrainingStopped: The loss was not finite, or `out` could not be written.

    Example:
        >>> tracer = ktfast.fit(answers, "dkvmn", epochs=2, slots=4, dim=8, progress=False)
        >>> len(tracer.record["history"])
        2
    """
    check_callbacks(callbacks)
    if start is not None:
        model, settings = start.settings.kind, _continued(start, model, settings)
    log = read_for(data, protocol, start)
    chosen = resolve(model or DEFAULT_MODEL, log.protocol, log.item is not None, settings)
    if validation is None:
        training, held_out = map(
            log.take, splits.hold_out(log, chosen.validation_share, chosen.seed)
        )
    else:
        training, held_out = log, as_log(validation, log.protocol, log.reading)
        if shared := int(np.isin(held_out.student_keys(), log.student_keys()).sum()):
            warn(
                f"{shared:,} of the {len(held_out.students):,} validation students are in the "
                "training data too, so the validation scores may flatter the model"
            )
    where = devices.choose(device)
    processes.join(where)
    folder = None if out is None else Path(out)
    writes = processes.rank_and_count()[0] == 0
    lock = files.locked(folder, wait=0) if folder and writes else nullcontext()
    with lock, hashes_held({chosen.kind}):
        return train(
            training,
            held_out,
            chosen,
            where,
            progress,
            start,
            folder,
            overwrite,
            log.digest,
            callbacks,
        )


def read_for(data: Data, protocol: str | None, start: Tracer | None, **options: Any) -> Log:
    """The log to train on, read as that of `start` was."""
    if start is None:
        return as_log(data, protocol, **options)
    options = options if isinstance(data, Log) else start.options | options
    return as_log(data, protocol or start.record["protocol"], start.record["reading"], **options)


def _continued(
    start: Tracer, model: "ModelSpec | None", settings: dict[str, Any]
) -> dict[str, Any]:
    saved = start.settings.to_json()
    options, title = saved.pop("options"), saved.pop("model")
    if model is not None and model_class(model) is not start.settings.kind:
        raise KtfastError(
            f"model cannot change when a saved model goes on training; it is {title!r}"
        )
    fixed = {"items": saved["items"], "address": saved["address"], "preset": None} | options
    for name, value in settings.items():
        if name in fixed and value != fixed[name]:
            raise KtfastError(
                f"{name} cannot change when a saved model goes on training; it is {fixed[name]!r}"
            )
    return saved | options | settings


def _grown(start: Model, model: Model) -> None:
    """Copies `start` into `model`. New ids begin as the stand-in that served them until now."""
    weights = start.state_dict()
    for name, new in model.state_dict().items():
        old = weights[name]
        if new.ndim and len(new) > len(old):
            weights[name] = torch.cat([old, old[:1].expand(len(new) - len(old), *old.shape[1:])])
    model.load_state_dict(weights)


def train(
    training: Log,
    validation: Log,
    settings: Settings,
    device: torch.device,
    progress: bool,
    start: Tracer | None = None,
    folder: Path | None = None,
    overwrite: bool = False,
    data_hash: str | None = None,
    callbacks: Sequence[Callback] = (),
) -> Tracer:
    if training.correct.min() == training.correct.max():
        outcome = "correct" if training.correct[0] else "incorrect"
        raise KtfastError(
            f"every training answer is {outcome}, so there is nothing to learn; check the outcome "
            "column (--correct)"
        )
    leader = processes.rank_and_count()[0] == 0
    say: Callable[[str], None] = (
        partial(print, file=sys.stderr, flush=True) if progress and leader else lambda text: None
    )
    data = {
        "hash": data_hash or training.digest,
        "training": training.summary(),
        "validation": validation.summary(),
        "rows": training.provenance.counts,
        "notes": list(training.notes),
    }
    students = training.student_keys()
    if start:
        students = np.union1d(students, start.training_students)
    resumed, replaces = None, False
    if folder is not None:
        inputs = training.digest, validation.digest, start and start.fingerprint
        run = settings, code_hash(settings.kind), *inputs
        identity = hashlib.sha256(repr(run).encode()).hexdigest()
        resumed = _unfinished_run(folder, identity, overwrite)
        # A model that was there before stays until this run has finished.
        replaces = (
            resumed[1].get("replaces", False) if resumed else (folder / files.MANIFEST).exists()
        )
    say(f"{settings.model} on {devices.describe(device)}")
    if notice := protocol_notice(training.protocol, settings):
        say(notice)
    say(f"training on {training!r}, validating on {validation!r}")

    vocabulary = (
        start.vocabulary.extended(training)
        if start
        else Vocabulary.of(training, settings.items, settings.address)
    )
    model, encoded = build_model(settings, vocabulary), vocabulary.encode(training)
    if start:
        _grown(start.model, model)
    trainer = Trainer(
        model.to(device), settings, encoded, vocabulary.encode(validation), fresh=start is None
    )
    if resumed:
        trainer.restore(*resumed)
        say(f"resuming after epoch {len(trainer.history)}")

    def best() -> Tracer:
        record = {
            "ktfast": VERSION,
            "protocol": training.protocol,
            "reading": training.reading,
            "data": data,
            "finished": trainer.finished,
        }
        return Tracer(
            trainer.best,
            vocabulary,
            trainer.settings,
            record | {"metrics": trainer.best_epoch, "history": trainer.history},
            students,
        )

    bar = partial(tqdm, leave=False, unit="step", disable=None if progress and leader else True)
    try:
        while not trainer.finished:
            epoch = trainer.run_epoch(bar)
            say(_epoch_line(epoch))
            if folder is not None and leader and not trainer.finished:
                tensors, facts = trainer.snapshot()
                facts |= {"run": identity, "replaces": replaces}
                storage.save_tensors(folder / storage.CHECKPOINT, "checkpoint", tensors, facts)
                if epoch is trainer.best_epoch and not replaces:
                    best().write(folder)
            shown = Epoch(epoch, trainer.averaged, epoch is trainer.best_epoch)
            trainer.stopped = ask_to_stop(callbacks, shown)
        tracer = best()
        if folder is not None and leader:
            tracer.write(folder)
            (folder / storage.CHECKPOINT).unlink(missing_ok=True)
    except KtfastError as error:
        held = "the model that it had before" if replaces else "the best model saved so far"
        kept = f". {folder} holds {held}" if folder and (folder / files.MANIFEST).exists() else ""
        raise TrainingStopped(f"{error}{kept}", best() if trainer.best_epoch else None) from error
    return tracer


class TrainingStopped(KtfastError):
    """A loss was not finite, or a write failed. `best` is the best model until then, if any."""

    def __init__(self, message: str, best: Tracer | None = None) -> None:
        super().__init__(message)
        self.best = best


def _unfinished_run(
    folder: Path, identity: str, overwrite: bool
) -> tuple[dict[str, torch.Tensor], dict[str, Any]] | None:
    """The checkpoint of this very run, if there is one. Anything else needs `overwrite`."""
    checkpoint = folder / storage.CHECKPOINT
    if checkpoint.exists():
        try:
            tensors, facts = storage.load_tensors(checkpoint, "checkpoint")
            if facts["run"] == identity:
                return tensors, facts
            raise KtfastError(
                f"{folder} holds an unfinished run with other data or settings, or from before the "
                "model's class was edited"
            )
        except KtfastError as error:
            if not overwrite:
                raise KtfastError(
                    f"{error}; choose another folder, or pass --overwrite (overwrite=True)"
                ) from error
    if not overwrite:
        storage.refuse_overwrite(folder)
    return None


def _epoch_line(epoch: dict[str, Any]) -> str:
    auc = "undefined" if epoch["auc"] is None else f"{epoch['auc']:.4f}"
    return (
        f"epoch {epoch['epoch']}: validation AUC {auc}, accuracy {epoch['accuracy']:.4f}, "
        f"loss {epoch['loss']:.4f} ({epoch['seconds']:.1f} s)"
    )
