"""How a model is trained and run. The command line makes a flag of each field."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from ktfast.data.options import option
from ktfast.models import DEFAULT_MODEL

if TYPE_CHECKING:
    from ktfast.models.base import Model


class Bounds(NamedTuple):
    """For a setting's or an option's annotation, as in `Annotated[int, Bounds(least=1)]`."""

    least: float | None = None
    most: float | None = None
    under: float | None = None


Count = Annotated[int, Bounds(least=1)]
Whole = Annotated[int, Bounds(least=0)]
Amount = Annotated[float, Bounds(least=0)]
Share = Annotated[float, Bounds(least=0, under=1)]


@dataclass(frozen=True)
class Settings:
    """A model's `training_defaults` take precedence over the defaults here."""

    model: str = DEFAULT_MODEL
    epochs: Whole = option("the most passes over the training students", 50)
    patience: Count = option("stop after this many epochs without a better validation AUC", 3)
    seed: Whole = option("fixes the split, the weights and the batches", 0)
    batch_size: Count = option("students in a step; a small log takes fewer", 32)
    learning_rate: Amount = option("Adam's step size", 0.005)
    weight_decay: Amount = option("the L2 penalty", 1e-6)
    item_decay: Amount | None = option(
        "the L2 penalty on items' own parameters; by default the model's, and more where items "
        "have few answers",
        type=float,
        metavar="N",
    )
    clip: Amount = option("the largest gradient norm", 1.0)
    average: Amount = option("the span of the weights' moving average, in epochs; 0 for none", 1.0)
    chunk: Count = option("answers of one student in a step; the state carries over", 200)
    window: Whole = option("restart each history after this many answers; 0 never does", 0)
    validation_share: Share = option(
        "the share of students that train holds out; in a split by time, "
        "of the answers before the cut",
        0.2,
    )
    items: bool = option("give items their own parameters", True)
    address: Literal["skill", "item"] = option(
        "what addresses the memory", "skill", choices=("skill", "item")
    )
    precision: Literal["mixed", "float32"] = option(
        "mixed trains the hypernetwork on a GPU's tensor cores",
        "mixed",
        choices=("mixed", "float32"),
    )
    options: dict[str, Any] = field(default_factory=dict)  # for the model's constructor
    kind: "type[Model]" = field(kw_only=True, compare=False, repr=False)  # the class of `model`

    def to_json(self) -> dict[str, Any]:
        saved = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return saved | {"options": dict(self.options)}


def training_defaults() -> dict[str, Any]:
    return {each.name: each.default for each in fields(Settings) if each.metadata}


def protocol_notice(protocol: str, settings: Settings) -> str | None:
    if protocol != "paper":
        return None
    restarts = f", and histories restart every {settings.window} rows" if settings.window else ""
    return (
        f"paper protocol: every row is scored, so a multi-skill answer leaks its label{restarts}. "
        "Use it only to compare with published tables."
    )
