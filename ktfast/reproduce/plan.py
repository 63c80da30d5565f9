"""Which runs make up each experiment, most informative first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ktfast.training.settings import PAPER_WINDOW

FOLDS = (1, 2, 3, 4, 5)
WITH_ITEMS = ("assist2009", "assist2017", "eedi")
MAIN = (
    ("assist2009", "paper"),
    ("assist2009", "default"),
    ("assist2017", "paper"),
    ("statics2011", "paper"),
    ("assist2015", "paper"),
)
LARGE = (("junyi", "paper"), ("eedi", "paper"))
SETTINGS = (*MAIN, *LARGE, *((data, "default") for data, _ in (*MAIN[2:], *LARGE)))
BENCHMARKS = {data for data, _ in SETTINGS}
MEMORY_MODELS = ("dkvmn", "deep-irt", "deep-irt-di", "deep-irt-hn")
DKT_MODELS = ("dkt", "dkt-forget", "dkt-rich")
SKILL_MODELS = ("bkt", "pfa", "irt", "tirt", *DKT_MODELS, "akt", *MEMORY_MODELS)
ITEM_MODELS = ("irt", "tirt", "akt", "deep-irt-di", "deep-irt-hn")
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
PLUS = "deep-irt-plus"
PLUS_DATA = ("assist2009", "statics2011", "assist2015", "assist2017", "junyi")
ABLATED_DATA = ("assist2009", "statics2011", "assist2017")
PLUS_PARTS = ("statistics", "practice", "repeats", "embeddings", "memory")
PLUS_RIVALS = ("dkt", "pfa", "irt")
SIMULATED_ITEMS, EPSILONS = (50, 100, 200, 300), (0.1, 0.3, 0.5, 1.0)
SIMULATED_MODELS = ("deep-irt", "deep-irt-di", "deep-irt-hn")
ADDRESSES = ("skill", "item")  # the paper does not say which addresses its simulation's memory


@dataclass(frozen=True)
class Run:
    data: str  # a benchmark, a log's name, or "tirt-ITEMS-EPSILON"
    protocol: str
    model: str
    fold: int = 1
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return "_".join(
            [
                self.data,
                self.protocol,
                self.model,
                *(f"{k}={v}" for k, v in self.settings),
                f"fold{self.fold}",
            ]
        )

    def but(self, **settings: Any) -> "Run":
        return replace(self, settings=tuple(sorted((dict(self.settings) | settings).items())))

    def folds(self, folds: Iterable[int] = FOLDS) -> list["Run"]:
        return [replace(self, fold=fold) for fold in folds]


def benchmark(data: str, protocol: str, model: str, items: bool = False) -> Run:
    """The hypernetwork takes the paper's preset for the data set."""
    run = Run(data, protocol, model).but(items=items)
    return run.but(preset=data) if model == "deep-irt-hn" else run


def every_model(data: str, protocol: str) -> list[Run]:
    with_items = [
        benchmark(data, protocol, model, True) for model in ITEM_MODELS if data in WITH_ITEMS
    ]
    return [benchmark(data, protocol, model) for model in SKILL_MODELS] + with_items


def variants(data: str, protocol: str) -> list[Run]:
    """Beyond the paper's tables: TIRT with one ability, memory by item, and our own model."""
    items = data in WITH_ITEMS
    by_item = benchmark(data, protocol, "deep-irt-hn", True).but(address="item")
    return [
        benchmark(data, protocol, "tirt", items).but(by_skill=False, epsilon=0.01),
        *[by_item] * (data == "assist2017"),
        *[benchmark(data, protocol, PLUS, items)] * (protocol == "paper"),
    ]


def sweep(name: str) -> list[Run]:
    return [
        benchmark("assist2009", "paper", "deep-irt-di" if name == "depth" else "deep-irt-hn").but(
            **each
        )
        for each in SWEEPS[name]
    ]


def simulated(address: str, items: int, epsilon: float, model: str) -> Run:
    return Run(f"tirt-{items}-{epsilon}", "default", model).but(address=address)


def on_log(log: str, model: str) -> Run:
    """On a few hundred students, DKT validates better with smaller steps and more patience."""
    run = Run(log, "default", model)
    return run.but(learning_rate=0.002, patience=6) if model in DKT_MODELS else run


def ablation(log: str, variant: str) -> Run:
    model, settings = ABLATION[variant]
    return on_log(log, model).but(**settings)


def plus(data: str, **settings: Any) -> Run:
    return Run(data, "default", PLUS).but(**settings)


def stages(described: Sequence[str], logs: Sequence[str]) -> dict[str, list[Run]]:
    """`logs` name the user's logs, and `described` those with rich features.

    A run may be in several stages; it is made once."""

    def grid(items: Sequence[int], epsilons: Sequence[float]) -> list[Run]:
        return [simulated(*each) for each in product(ADDRESSES, items, epsilons, SIMULATED_MODELS)]

    def all_folds(runs: Iterable[Run]) -> list[Run]:
        return [each for run in runs for each in run.folds()]

    return {
        "first-fold": [run for setting in MAIN for run in every_model(*setting)],
        "ablation": all_folds(ablation(*each) for each in product(described, ABLATION)),
        "corners": grid(SIMULATED_ITEMS[::3], EPSILONS[::3]),
        "memory-folds": all_folds(
            benchmark(data, "paper", model)
            for data in ("assist2009", "statics2011")
            for model in MEMORY_MODELS
        ),
        "junyi": [benchmark("junyi", "paper", model) for model in ("dkvmn", "dkt", "deep-irt-hn")],
        "rounds": sweep("rounds"),
        "baseline-folds": all_folds(
            benchmark(data, "paper", model)
            for data in ("assist2009", "statics2011")
            for model in ("akt", "dkt")
        ),
        "variants": [run for setting in MAIN for run in variants(*setting)],
        "plus": [
            run
            for data in PLUS_DATA
            for run in plus(data).folds(FOLDS[: 1 if data == "junyi" else None])
        ],
        "plus-logs": all_folds(
            on_log(log, model) for log in logs for model in (PLUS, *PLUS_RIVALS)
        ),
        "plus-windows": [
            plus(data, window=PAPER_WINDOW).folds()[fold - 1]
            for fold in FOLDS
            for data in PLUS_DATA
            if fold == 1 or data != "junyi"
        ],
        "plus-parts": [plus(data, **{part: False}) for data in ABLATED_DATA for part in PLUS_PARTS],
        "sweeps": [run for name in SWEEPS for run in sweep(name)],
        "simulation": grid(SIMULATED_ITEMS, EPSILONS),
        "rest": all_folds(run for setting in SETTINGS for run in every_model(*setting)),
    }
