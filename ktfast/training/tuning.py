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
from ktfast.training.code_hash import code_hash, hashes_held
from ktfast.training.keywords import takes_settings
from ktfast.training.settings import resolve


@takes_settings
def tune(
    data: Data,
    model: ModelSpec = DEFAULT_MODEL,
    *,
    trials: int = 30,
    study: str | os.PathLike | None = None,
    protocol: str | None = None,
    device: devices.Device = None,
    **settings: Any,
) -> dict[str, Any]:
    """Searches for a model's best settings with Optuna, and tests them.

    The search sees the training and validation folds of `cross_validate`'s run 1. It varies the
    step size, the penalties and the model's `search`, except for what is given here.

    Args:
        data: As for `cross_validate`.
        model: A model's name, a subclass of `Model`, or `"package.module:Class"`.
        trials: How many more trials this call runs.
        study: A file that keeps the trials. Processes that name the same one share the search.
        protocol: As for `read_log`; by default the log's own.
        device: Such as "cpu" or "cuda:1"; by default a GPU if there is one.
        **settings: The model's own options. A model may have its own defaults for the settings
            above; `ktfast info` lists both.

    Returns:
        The best `settings` of the whole study, to pass to `fit`; their `validation_auc`; the count
        of `trials`; and under `test`, their scores on run 1's test fold.

    Example:
        >>> best = ktfast.tune(answers, "bkt", trials=2, epochs=1)
        >>> best["trials"], best["settings"]["epochs"]
        (2, 1)
    """
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage
    except ImportError:
        raise KtfastError(
            "tuning needs Optuna: run `pip install '.[tune]'` in ktfast's source folder"
        ) from None
    log, where = as_log(data, protocol), devices.choose(device)
    base = resolve(model, log.protocol, log.item is not None, settings)
    folds = splits.folds(log, base.seed)
    training, validation = map(log.take, splits.rotate(folds, 1)[:2])
    space = {name: choices for name, choices in base.kind.search.items() if name not in settings}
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
            if name not in settings
        }
        drawn |= {name: trial.suggest_categorical(name, choices) for name, choices in space.items()}
        tried = resolve(model, log.protocol, log.item is not None, settings | drawn)
        tracer = fitting.train(training, validation, tried, where, False, callbacks=[report])
        return tracer.record["metrics"]["auc"]

    if study is not None:
        files.check_output(Path(study), log.provenance.paths)
        Path(study).parent.mkdir(parents=True, exist_ok=True)
    code, fixed = code_hash(base.kind)[:16], sorted(settings.items())
    search = optuna.create_study(
        storage=None if study is None else JournalStorage(JournalFileBackend(str(study))),
        # The name keeps searches of different code, data or settings apart within one file.
        study_name=f"{base.model} {code} {log.protocol} run 1 {log.digest[:16]} {fixed}",
        direction="maximize",
        load_if_exists=True,
        # Processes that share a study must not draw the same trials.
        sampler=optuna.samplers.TPESampler(seed=base.seed if study is None else None),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=4),
    )
    try:
        with hashes_held({base.kind}):
            search.optimize(objective, trials, catch=fitting.TrainingStopped)
    except optuna.exceptions.OptunaError as error:
        raise KtfastError(str(error)) from error
    if not search.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        raise KtfastError("no trial finished; run more trials, or fix a lower learning_rate")
    best = settings | search.best_params
    chosen = resolve(model, log.protocol, log.item is not None, best)
    with hashes_held({base.kind}):
        _, tested = crossval.run_fold(log, folds, 1, chosen, where)
    return {
        "model": base.model,
        "validation_auc": search.best_value,
        "settings": best,
        "trials": len(search.trials),
        "test": tested.scores,
    }
