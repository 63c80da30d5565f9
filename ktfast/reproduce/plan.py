"""Which runs make up each experiment, most informative first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from ktfast.models.independent import PAPER_SETTINGS
from ktfast.models.settings import Settings
from ktfast.training import entrants
from ktfast.training.settings import PAPER_WINDOW, resolve

FOLDS = (1, 2, 3, 4, 5)
PUBLIC = ("assist2009", "statics2011", "assist2017", "assist2015", "junyi")
EEDI = "eedi"  # whose folds are not available, though a user may have their own
BENCHMARKS = (*PUBLIC, EEDI)
WITH_ITEMS = ("assist2009", "assist2017", EEDI)
ON_FIVE_FOLDS = ("assist2009", "statics2011")

HN, DI, PLUS = "deep-irt-hn", "deep-irt-di", "deep-irt-plus"
PAPER_MODELS = (HN, "akt", DI, "dkvmn", "deep-irt")  # those of its Table III
DKT_MODELS = ("dkt", "dkt-forget", "dkt-rich")
SKILL_MODELS = (*PAPER_MODELS, *DKT_MODELS, "tirt", "irt", "pfa", "bkt")
ITEM_MODELS = (HN, "akt", DI, "tirt", "irt")
LEAK_FREE_MODELS = (PLUS, "akt", "simplekt", "sakt", "dkt", "best-lr", "elo")
WITHOUT_ITEMS = ("sakt", "dkt")  # of those
MODELS = tuple(dict.fromkeys((*SKILL_MODELS, *LEAK_FREE_MODELS)))
# The default limit on epochs would stop these before they are at their best.
STILL_IMPROVING = {*product(["assist2017"], [DI, "dkvmn", "deep-irt", "simplekt"])}
MORE_EPOCHS = 200

ABLATION: dict[str, tuple[str, dict[str, Any]]] = {
    "bkt": ("bkt", {}),
    "pfa": ("pfa", {}),
    "dkt": ("dkt", {}),
    "forgetting": ("dkt-forget", {}),
    "rich features": ("dkt-rich", {"forgetting": False}),
    "both": ("dkt-rich", {}),
}
SWEEPS: dict[str, list[dict[str, Any]]] = {
    "rounds": [{"rounds": count} for count in (0, 1, 2, 3, 4, 6)],
    "lags": [{"lags": count} for count in (0, 1, 2)],
    "deltas": [
        {"delta1": a, "delta2": b} for a, b in ((1.0, 1.0), (1.0, 1.7), (1.5, 1.5), (2.0, 2.0))
    ],
    "depth": [{"depth": count} for count in (2, 3, 4, 5)],
}
ABLATED_DATA = ("assist2009", "statics2011", "assist2017")
PLUS_PARTS = ("statistics", "practice", "repeats", "history", "embeddings", "memory")
PLUS_RIVALS = ("dkt", "pfa", "irt", "elo", "best-lr", "sakt", "simplekt")
SIMULATED_ITEMS, EPSILONS = (50, 100, 200, 300), (0.1, 0.3, 0.5, 1.0)
SIMULATED_MODELS = ("deep-irt", DI, HN)
SIMULATIONS = {
    f"tirt-{items}-{epsilon}": (items, epsilon)
    for items, epsilon in product(SIMULATED_ITEMS, EPSILONS)
}
ADDRESSES = ("skill", "item")  # the paper does not say which addresses its simulation's memory
EXTRA_STAGE = "all-folds"  # made only when it is named


@dataclass(frozen=True)
class Run:
    data: str  # a benchmark, a simulation or a log's name
    protocol: str
    model: str
    fold: int = 1
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        varied = (f"{name}={value}" for name, value in self.settings)
        return "_".join([self.data, self.protocol, self.model, *varied, f"fold{self.fold}"])

    def but(self, **settings: Any) -> "Run":
        return replace(self, settings=tuple(sorted((dict(self.settings) | settings).items())))

    def folds(self, folds: Iterable[int] = FOLDS) -> list["Run"]:
        return [replace(self, fold=fold) for fold in folds]

    def uses_items(self) -> bool:
        """On a benchmark."""
        return self.data in WITH_ITEMS and dict(self.settings).get("items", True)

    def resolved(self, overrides: Mapping[str, Any]) -> Settings:
        """They need no data. The run's own settings win over `overrides`, and those over the
        plan's."""
        planned: dict[str, Any] = PAPER_SETTINGS if self.model == HN else {}
        if (self.data, self.model) in STILL_IMPROVING:
            planned = {"epochs": MORE_EPOCHS}
        given = planned | entrants.applicable(self.model, overrides) | dict(self.settings)
        return resolve(self.model, self.protocol, True, given)


class Logs(NamedTuple):
    """The names of the user's logs."""

    every: Sequence[str] = ()
    rich: Sequence[str] = ()  # those that say more about an answer than its outcome and time


def benchmark(data: str, protocol: str, model: str, items: bool = False) -> Run:
    """The hypernetwork takes the paper's preset for the data set."""
    run = Run(data, protocol, model).but(items=items)
    return run.but(preset=data) if model == HN else run


def at_its_best(data: str, protocol: str, model: str) -> Run:
    """One of `LEAK_FREE_MODELS`, with items where it and the data have them."""
    if model == PLUS:
        return Run(data, protocol, PLUS)
    return benchmark(data, protocol, model, data in WITH_ITEMS and model not in WITHOUT_ITEMS)


def plus(data: str, **settings: Any) -> Run:
    return at_its_best(data, "default", PLUS).but(**settings)


def every_model(data: str, protocol: str) -> list[Run]:
    with_items = [benchmark(data, protocol, model, True) for model in ITEM_MODELS]
    with_skills = [benchmark(data, protocol, model) for model in SKILL_MODELS]
    return with_items * (data in WITH_ITEMS) + with_skills


def paper_table(data: str) -> list[Run]:
    """Beyond the paper's own rows: TIRT with one ability, memory by item, and our model."""
    one_ability = benchmark(data, "paper", "tirt", data in WITH_ITEMS)
    by_item = benchmark(data, "paper", HN, True).but(address="item")
    return [
        *every_model(data, "paper"),
        one_ability.but(by_skill=False, epsilon=0.01),
        *[by_item] * (data == "assist2017"),
        at_its_best(data, "paper", PLUS),
    ]


def leak_free_table(data: str) -> list[Run]:
    """Only ASSIST2009 has a leak to remove, so only there are the papers' models run again."""
    runs = [at_its_best(data, "default", model) for model in LEAK_FREE_MODELS]
    return [*dict.fromkeys(runs + every_model(data, "default") * (data == "assist2009"))]


def sweep(name: str, overrides: Mapping[str, Any]) -> list[Run]:
    """The point that has the settings of the accuracy table's run is that run."""
    run = benchmark("assist2009", "paper", DI if name == "depth" else HN)
    chosen = run.resolved(overrides).options.items()
    return [run if each.items() <= chosen else run.but(**each) for each in SWEEPS[name]]


def simulated(address: str, data: str, model: str) -> Run:
    return Run(data, "default", model).but(address=address)


def on_log(log: str, model: str) -> Run:
    """On a few hundred students, DKT validates better with smaller steps and more patience."""
    run = Run(log, "default", model)
    return run.but(learning_rate=0.002, patience=6) if model in DKT_MODELS else run


def ablation(log: str, variant: str) -> Run:
    model, settings = ABLATION[variant]
    return on_log(log, model).but(**settings)


def stages(logs: Logs, overrides: Mapping[str, Any]) -> dict[str, list[Run]]:
    """A run may be in several stages; it is made once."""

    def paper(names: Iterable[str], models: Sequence[str] = MODELS) -> list[Run]:
        return [run for data in names for run in paper_table(data) if run.model in models]

    def leak_free(names: Iterable[str]) -> list[Run]:
        return [run for data in names for run in leak_free_table(data)]

    def all_folds(runs: Sequence[Run]) -> list[Run]:
        return [replace(run, fold=fold) for fold in FOLDS for run in runs]

    def grid(names: Iterable[str]) -> list[Run]:
        return [simulated(*each) for each in product(ADDRESSES, names, SIMULATED_MODELS)]

    corners = [*product(SIMULATED_ITEMS[::3], EPSILONS[::3])]
    small = [data for data in PUBLIC if data != "junyi"]
    return {
        "first-fold": paper(small, (*PAPER_MODELS, "dkt", PLUS)),
        "leak-free": leak_free(small),
        "five-folds": all_folds(paper(ON_FIVE_FOLDS, PAPER_MODELS)),
        "corners": grid(name for name, place in SIMULATIONS.items() if place in corners),
        "junyi": paper(["junyi"]) + leak_free(["junyi"]),
        "sweeps": [run for name in SWEEPS for run in sweep(name, overrides)],
        "baselines": paper(small) + all_folds(paper(ON_FIVE_FOLDS)),
        "ablation": all_folds([ablation(*each) for each in product(logs.rich, ABLATION)]),
        "plus": [
            *all_folds([plus(data) for data in small]),
            *(plus(data, window=PAPER_WINDOW) for data in PUBLIC),
            *(plus(data, **{part: False}) for data in ABLATED_DATA for part in PLUS_PARTS),
        ],
        "plus-logs": all_folds(
            [on_log(*each) for each in product(logs.every, (PLUS, *PLUS_RIVALS))]
        ),
        "simulation": grid(SIMULATIONS),
        "eedi": paper([EEDI]) + leak_free([EEDI]),
        EXTRA_STAGE: all_folds(
            paper(BENCHMARKS)
            + leak_free(BENCHMARKS)
            + [plus(data, window=PAPER_WINDOW) for data in PUBLIC]
        ),
    }
