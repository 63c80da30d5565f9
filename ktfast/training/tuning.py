"""Searches a model's settings with Optuna, on validation students, and tests the best."""

import os
from pathlib import Path
from typing import Any

from ktfast import files
from ktfast.data import splits
from ktfast.data.read import as_log
from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.inference.trained import Data
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.training import crossval, fitting
from ktfast.training.settings import resolve


def tune(
    data: Data,
    model: ModelSpec = DEFAULT_MODEL,
    *,
    trials: int = 30,
    study: str | os.PathLike | None = None,
    protocol: str | None = None,
    device: devices.Device = None,
    **fixed: Any,
) -> dict[str, Any]:
    """Runs `trials` more trials, and returns the best of the whole study.

    Processes that name the same `study` file share it. `fixed` settings are not searched. The
    search sees the training and validation folds of `cross_validate`'s run 1. The best settings are
    then scored on that run's test fold, under "test".
    """
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage
    except ImportError:
        raise KtfastError(
            "tuning needs Optuna: run `pip install '.[tune]'` in ktfast's source folder"
        ) from None
    log, where = as_log(data, protocol), devices.choose(device)
    base = resolve(model, log.protocol, log.item is not None, fixed)
    folds = splits.folds(log, base.seed)
    training, validation = map(log.take, splits.rotate(folds, 1)[:2])
    space = {name: choices for name, choices in base.kind.search.items() if name not in fixed}
    if base.epochs:
        rate = base.learning_rate
        rates = {"learning_rate": (rate / 5, rate * 5), "weight_decay": (1e-7, 1e-3)}
        rates |= {"item_decay": (1e-6, 1e-2)} if base.items and log.item is not None else {}
    else:
        rates = {}

    def objective(trial: optuna.Trial) -> float:
        def report(epoch: dict[str, Any]) -> None:
            if epoch["auc"] is None:
                raise optuna.exceptions.OptunaError(
                    "the validation students' answers are all alike, so there is no AUC to tune"
                )
            trial.report(epoch["auc"], epoch["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned

        drawn = {
            name: trial.suggest_float(name, *bounds, log=True)
            for name, bounds in rates.items()
            if name not in fixed
        }
        drawn |= {name: trial.suggest_categorical(name, choices) for name, choices in space.items()}
        settings = resolve(model, log.protocol, log.item is not None, fixed | drawn)
        return fitting.train(training, validation, settings, where, False, on_epoch=report).record[
            "metrics"
        ]["auc"]

    if study is not None:
        files.check_output(Path(study), log.provenance.paths)
        Path(study).parent.mkdir(parents=True, exist_ok=True)
    search = optuna.create_study(
        storage=None if study is None else JournalStorage(JournalFileBackend(str(study))),
        # The name keeps searches of different data or settings apart within one file.
        study_name=f"{base.model} {log.protocol} run 1 {log.digest[:16]} {sorted(fixed.items())}",
        direction="maximize",
        load_if_exists=True,
        # Processes that share a study must not draw the same trials.
        sampler=optuna.samplers.TPESampler(seed=base.seed if study is None else None),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=4),
    )
    try:
        search.optimize(objective, trials, catch=fitting.TrainingStopped)
    except optuna.exceptions.OptunaError as error:
        raise KtfastError(str(error)) from error
    if not search.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        raise KtfastError("no trial finished; run more trials, or fix a lower learning_rate")
    best = fixed | search.best_params
    chosen = resolve(model, log.protocol, log.item is not None, best)
    return {
        "model": base.model,
        "validation_auc": search.best_value,
        "settings": best,
        "trials": len(search.trials),
        "test": crossval.run_fold(log, folds, 1, chosen, where, False)[3],
    }
