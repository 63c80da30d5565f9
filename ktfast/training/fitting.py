"""`fit`: splits the log, runs the trainer, and keeps the run safe on disk."""

import hashlib
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from ktfast import files
from ktfast.data.history import Scored
from ktfast.data.log import Log
from ktfast.data.periods import Cut
from ktfast.data.read import as_log
from ktfast.data.splits import Sides
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import KtfastError
from ktfast.inference import devices, storage
from ktfast.inference.tracer import Tracer
from ktfast.inference.trained import Data, build_model
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.models.host import training_device
from ktfast.models.settings import Settings, protocol_notice
from ktfast.training import continuing, processes, splitting, turns
from ktfast.training.callbacks import Callback, Epoch, ask_to_stop, check_callbacks
from ktfast.training.code_hash import code_hash, hashes_held
from ktfast.training.keywords import takes_settings
from ktfast.training.settings import resolve
from ktfast.training.splitting import Split
from ktfast.training.trainer import Trainer
from ktfast.version import VERSION

SCORES = ("auc", "accuracy", "loss", "r2", "ece")
COUNTS = ("answers", "unseen_items", "unseen_skills")


@takes_settings
def fit(
    data: Data,
    model: ModelSpec | None = None,
    *,
    split: Split = "student",
    cut: Cut = None,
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
    """Trains a model, and returns it as it was at its best epoch on the validation answers.

    Args:
        data: A log, or whatever `read_log` reads.
        model: A model's name, a subclass of `Model`, or `"package.module:Class"`. By default that
            of `start`, or else deep-irt-plus.
        split: "student" holds students out. "time" holds the latest answers out, and scores them
            after their students' earlier ones.
        cut: For a split by time: a time as the log's are written, or a share of its answers such as
            "80%", the default. Answers from then on have no say in the model. The latest
            `validation_share` of those before it pick the epoch.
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
        The trained model, whose `record` has its validation scores and each epoch's history. A
        split by time adds its times as `split`, and the scores after the cut as `test`.

    Raises:
        TrainingStopped: The loss was not finite, or `out` could not be written.

    Example:
        >>> tracer = ktfast.fit(answers, "dkvmn", epochs=2, slots=4, dim=8, progress=False)
        >>> len(tracer.record["history"])
        2
    """
    check_callbacks(callbacks)
    if start is not None:
        model, settings = start.settings.kind, continuing.settings_from(start, model, settings)
    log = read_for(data, protocol, start)
    chosen = resolve(model or DEFAULT_MODEL, log.protocol, log.item is not None, settings)
    held_out = None if validation is None else as_log(validation, log.protocol, log.reading)
    sides = splitting.for_fit(log, held_out, split, cut, chosen)
    if start is not None and sides.periods:
        continuing.check_period(start, sides)
    where = devices.choose(device)
    processes.join(where)
    folder = None if out is None else Path(out)
    writes = processes.rank_and_count()[0] == 0
    lock = files.locked(folder, wait=0) if folder and writes else nullcontext()
    with lock, hashes_held({chosen.kind}):
        return train(
            sides,
            chosen,
            where,
            progress,
            start=start,
            folder=folder,
            overwrite=overwrite,
            data_hash=log.digest,
            callbacks=callbacks,
        )


def read_for(data: Data, protocol: str | None, start: Tracer | None, **options: Any) -> Log:
    """The log to train on, read as that of `start` was."""
    if start is None:
        return as_log(data, protocol, **options)
    options = options if isinstance(data, Log) else start.options | options
    return as_log(data, protocol or start.record["protocol"], start.record["reading"], **options)


def train(
    sides: Sides,
    settings: Settings,
    device: torch.device,
    progress: bool,
    title: str = "",
    start: Tracer | None = None,
    folder: Path | None = None,
    overwrite: bool = False,
    data_hash: str | None = None,
    callbacks: Sequence[Callback] = (),
) -> Tracer:
    """`title` tells its progress from that of runs beside it."""
    training, validation = sides.training, sides.validation
    device = training_device(settings.kind, device)
    if training.correct.min() == training.correct.max():
        outcome = "correct" if training.correct[0] else "incorrect"
        raise KtfastError(
            f"every training answer is {outcome}, so there is nothing to learn; check the outcome "
            "column (--correct)"
        )
    leader = processes.rank_and_count()[0] == 0

    def say(text: str) -> None:
        if progress and leader:
            print(f"{title}: {text}" if turns.are_shared() else text, file=sys.stderr, flush=True)

    data = {
        "hash": data_hash or training.digest,
        "training": training.summary(),
        "validation": validation.part().summary(),
        "until": continuing.trained_until(training, start),
        "rows": training.provenance.counts,
        "notes": list(training.notes),
    }
    students = training.student_keys()
    if start:
        students = np.union1d(students, start.training_students)
    resumed, replaces = None, False
    if folder is not None:
        inputs = training.digest, validation.log.digest, start and start.fingerprint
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
    say(f"training on {training!r}, validating on {validation.part()!r}")
    if times := sides.periods:
        cut = f", and the cut is at {times['cut']}" if times["cut"] is not None else ""
        say(f"validation starts at {times['validation_from']}{cut}")

    vocabulary = (
        start.vocabulary.extended(training)
        if start
        else Vocabulary.of(training, settings.items, settings.address)
    )
    model, encoded = build_model(settings, vocabulary), vocabulary.encode(training)
    if start:
        continuing.grow(start.model, model)
    held_out = vocabulary.encode(validation.log)
    trainer = Trainer(model.to(device), settings, encoded, held_out, start is None, validation.rows)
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
        } | ({"split": sides.periods} if sides.periods else {})
        return Tracer(
            trainer.best,
            vocabulary,
            trainer.settings,
            record | {"metrics": trainer.best_epoch, "history": trainer.history},
            students,
        )

    has_bar = progress and leader and not turns.are_shared()
    bar = partial(tqdm, leave=False, unit="step", disable=None if has_bar else True)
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
        if sides.test is not None:
            tracer.record["test"], _ = tested(tracer, sides.test)
        if folder is not None and leader:
            tracer.write(folder)
            (folder / storage.CHECKPOINT).unlink(missing_ok=True)
    except KtfastError as error:
        held = "the model that it had before" if replaces else "the best model saved so far"
        kept = f". {folder} holds {held}" if folder and (folder / files.MANIFEST).exists() else ""
        raise TrainingStopped(f"{error}{kept}", best() if trainer.best_epoch else None) from error
    return tracer


def tested(tracer: Tracer, test: Scored) -> tuple[dict[str, Any], NDArray]:
    """The scores of the answers that count, and their probabilities."""
    probability = test.of(tracer.probabilities(test.log))
    scores = tracer.score(test.part(), probability)
    return {name: scores[name] for name in (*SCORES, *COUNTS)}, probability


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
                return {name: each.clone() for name, each in tensors.items()}, facts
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
