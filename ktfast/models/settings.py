"""How a model is trained and run. The command line makes a flag of each field."""

from dataclasses import dataclass, field
from typing import Any

from ktfast.data.options import option
from ktfast.models import DEFAULT_MODEL


@dataclass(frozen=True)
class Settings:
    """A model's `training_defaults` take precedence over the defaults here."""

    model: str = DEFAULT_MODEL
    epochs: int = option("the most passes over the training students", 50)
    patience: int = option("stop after this many epochs without a better validation AUC", 3)
    seed: int = option("fixes the split, the weights and the batches", 0)
    batch_size: int = option("students in a step; a small log takes fewer", 32)
    learning_rate: float = option("Adam's step size", 0.005)
    weight_decay: float = option("the L2 penalty", 1e-6)
    item_decay: float = option("the L2 penalty on items' own parameters", 1e-4)
    clip: float = option("the largest gradient norm", 1.0)
    average: float = option("the span of the weights' moving average, in epochs; 0 for none", 1.0)
    chunk: int = option("answers of one student in a step; the state carries over", 200)
    window: int = option("restart each history after this many answers; 0 never does", 0)
    validation_share: float = option("the share of students that train holds out", 0.2)
    items: bool = option("give items their own parameters", True)
    address: str = option("what addresses the memory", "skill", choices=("skill", "item"))
    precision: str = option(
        "mixed trains the hypernetwork on a GPU's tensor cores",
        "mixed",
        choices=("mixed", "float32"),
    )
    options: dict[str, Any] = field(default_factory=dict)  # for the model's constructor


def protocol_notice(protocol: str, settings: Settings) -> str | None:
    if protocol != "paper":
        return None
    restarts = f", and histories restart every {settings.window} rows" if settings.window else ""
    return (
        f"paper protocol: every row is scored, so a multi-skill answer leaks its label{restarts}. "
        "Use it only to compare with published tables."
    )
