"""Searches a model's settings with Optuna, on validation answers, and tests the best."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ktfast import files
from ktfast.data.periods import Cut
from ktfast.data.read import as_log
from ktfast.errors import KtfastError, warn
from ktfast.inference import devices
from ktfast.inference.trained import Data
from ktfast.models import DEFAULT_MODEL, ModelSpec
from ktfast.models.settings import Settings
from ktfast.training import crossval, fitting, splitting, turns
from ktfast.training.code_hash import code_hash, hashes_held
from ktfast.training.keywords import takes_settings
from ktfast.training.settings import resolve
from ktfast.training.splitting import Split

if TYPE_CHECKING:
    import optuna

ROUND = 5  # trials that are drawn together, and so can run side by side


@takes_settings
def tune(
    data: Data,
    model: ModelSpec = DEFAULT_MODEL,
    *,
    trials: int = 30,
    study: str | os.PathLike | None = None,
    split: Split = "student",
    cut: Cut = None,
    protocol: str | None = None,
    device: devices.Device = None,
    side_by_side: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Searches for a model's best settings with Optuna, and tests them.

    The search trains on folds 3 to 5 of `cross_validate`, and validates on fold 2. It varies the
    step size, the penalties and the model's `search`, except for what is given here. Trials are
    drawn five at a time, from the results of the rounds before.

    Args:
        data: As for `cross_validate`.
        model: A model's name, a subclass of `Model`, or `"package.module:Class"`.
        trials: How many more trials this call runs.
        study: A file that keeps the trials. Processes that name the same one share the search.
        split: As for `cross_validate`.
        cut: As for `cross_validate`.
        protocol: As for `read_log`; by default the log's own.
        device: Such as "cpu" or "cuda:1"; by default a GPU if there is one.
        side_by_side: As for `cross_validate`.
        **settings: The model's own options. A model may have its own defaults for the settings
            above; `ktfast info` lists both.

    Returns:
        The best `settings` of the whole study, to pass to `fit`; their `validation_auc`; the count
        of `trials`; and under `test`, their scores on fold 1.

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
    folds = splitting.folds(log, split, cut, base.seed)
    sides = folds.sides(1, base.validation_share)._replace(test=None)
    space = {name: choices for name, choices in base.kind.search.items() if name not in settings}
    if base.epochs:
        rate = base.learning_rate
        rates = {"learning_rate": (rate / 5, rate * 5), "weight_decay": (1e-7, 1e-3)}
        rates |= {"item_decay": (1e-6, 1e-2)} if base.items and log.item is not None else {}
    else:
        rates = {}

    def drawn(trial: optuna.Trial) -> Settings:
        values = {
            name: trial.suggest_float(name, *bounds, log=True)
            for name, bounds in rates.items()
            if name not in settings
        }
        values |= {name: trial.suggest_categorical(name, each) for name, each in space.items()}
        return resolve(model, log.protocol, log.item is not None, settings | values)

    def objective(trial: optuna.Trial, tried: Settings) -> float:
        def report(epoch: dict[str, Any]) -> None:
            if epoch["auc"] is None:
                raise optuna.exceptions.OptunaError(
                    "the validation students' answers are all alike, so there is no AUC to tune"
                )
            trial.report(epoch["auc"], epoch["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned

        tracer = fitting.train(sides, tried, where, False, callbacks=[report])
        return tracer.record["metrics"]["auc"]

    if study is not None:
        files.check_output(Path(study), log.provenance.paths)
        Path(study).parent.mkdir(parents=True, exist_ok=True)
    code, fixed = code_hash(base.kind)[:16], sorted(settings.items())
    run = f"run 1 {sides.periods}" if sides.periods else "run 1"
    search = optuna.create_study(
        storage=None if study is None else JournalStorage(JournalFileBackend(str(study))),
        # The name keeps searches of different code, data or settings apart within one file.
        study_name=f"{base.model} {code} {log.protocol} {run} {log.digest[:16]} {fixed}",
        direction="maximize",
        load_if_exists=True,
        # Processes that share a study must not draw the same trials.
        sampler=optuna.samplers.TPESampler(seed=base.seed if study is None else None),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=4),
    )
    with hashes_held({base.kind}):
        for done in range(0, trials, ROUND):
            _run_round(search, min(ROUND, trials - done), drawn, objective, where, side_by_side)
    if not search.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        raise KtfastError("no trial finished; run more trials, or fix a lower learning_rate")
    best = settings | search.best_params
    chosen = resolve(model, log.protocol, log.item is not None, best)
    with hashes_held({base.kind}):
        job = partial(crossval.run_fold, log, folds, 1, chosen, where)
        ((_, tested),) = turns.run([job], where, 1)
    return {
        "model": base.model,
        "validation_auc": search.best_value,
        "settings": best,
        "trials": len(search.trials),
        "test": tested.scores,
    }


def _run_round(
    search: "optuna.Study",
    count: int,
    drawn: "Callable[[optuna.Trial], Settings]",
    objective: "Callable[[optuna.Trial, Settings], float]",
    device: torch.device,
    side_by_side: int | None,
) -> None:
    """The study hears of the trials only at the end, so the order that they finish in is of no
    account."""
    import optuna

    states = optuna.trial.TrialState
    trials = [search.ask() for _ in range(count)]
    outcomes: dict[int, tuple[float | None, optuna.trial.TrialState]] = {}

    def run(trial: optuna.Trial, settings: Settings) -> None:
        try:
            outcomes[trial.number] = objective(trial, settings), states.COMPLETE
        except optuna.TrialPruned:
            outcomes[trial.number] = None, states.PRUNED
        except fitting.TrainingStopped as error:
            warn(f"trial {trial.number} failed: {error}")
        except optuna.exceptions.OptunaError as error:
            raise KtfastError(str(error)) from error

    try:
        turns.run([partial(run, each, drawn(each)) for each in trials], device, side_by_side)
    finally:
        for trial in trials:
            search.tell(trial, *outcomes.get(trial.number, (None, states.FAIL)))
