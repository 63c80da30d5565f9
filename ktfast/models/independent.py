"""Deep-IRT with independent student and item networks (Tsutsumi et al., 2024)."""

from itertools import pairwise
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.linalg import vecdot
from torch.nn.functional import embedding

from ktfast.models.abreast import abreast
from ktfast.models.base import Sizes
from ktfast.models.batch import Batch
from ktfast.models.memory import MemoryModel
from ktfast.models.settings import Amount, Count, Whole
from ktfast.models.state import State
from ktfast.nn import ABILITY_SCALE, HyperMemory, KeyValueMemory
from ktfast.ops import checks, reference
from ktfast.ops.kernels import hyper
from ktfast.ops.scans import hyper_scan_stacked

# For every data set: the sizes of the authors' code, and the depth and step size of section V-B.
PAPER_SETTINGS = {
    "slots": 50,
    "dim": 100,
    "key_dim": 50,
    "hidden": 50,
    "depth": 2,
    "batch_size": 32,
    "learning_rate": 0.003,
}
# Section V-C: delta1 and delta2, then rounds and lags with skills alone, and with items too.
PRESETS = {
    "assist2009": (1.5, 1.5, (3, 1), (6, 1)),
    "assist2015": (1.5, 1.5, (3, 0), (3, 0)),
    "assist2017": (1.5, 1.5, (2, 0), (6, 1)),
    "statics2011": (1.0, 1.7, (2, 0), (2, 0)),
    "junyi": (1.0, 1.0, (2, 1), (2, 1)),
    "eedi": (1.0, 1.0, (2, 0), (2, 0)),
}


def _tanh_layers(*widths: int) -> list[nn.Module]:
    return [part for ins, outs in pairwise(widths) for part in (nn.Linear(ins, outs), nn.Tanh())]


class IndependentNetworks(MemoryModel):
    def __init__(
        self,
        sizes: Sizes,
        memory: KeyValueMemory | HyperMemory,
        key_dim: int,
        hidden: int,
        depth: int,
    ) -> None:
        super().__init__(sizes, memory, key_dim)
        checks.count(type(self).__name__, "depth", depth, 2, 16)

        def difficulty_network() -> nn.Sequential:
            return nn.Sequential(*_tanh_layers(key_dim, *[hidden] * depth), nn.Linear(hidden, 1))

        self.student = nn.Sequential(*_tanh_layers(*[memory.dim] * (depth - 1), memory.slots))
        self.of_item = None if self.item_key is None else difficulty_network()
        self.of_skill = difficulty_network()

    def difficulty(self, questions: Batch) -> Tensor:
        if self.training and self.item_key is not None and questions.device.type != "cpu":
            return self.difficulty_in_few_launches(questions)
        difficulty = questions.per_skills(self.skill_key, self.of_skill)  # (17 to 19)
        if self.item_key is not None:
            difficulty = difficulty + questions.per_item(self.item_key, self.of_item)  # (14 to 16)
        return difficulty.squeeze(1)

    def difficulty_in_few_launches(self, questions: Batch) -> Tensor:
        """The same, from both networks at once on every distinct skill and item."""
        assert self.item_key is not None and self.of_item is not None
        rows, which = questions.distinct_rows(self.skill_key, self.item_key)
        outputs = abreast([self.of_skill, self.of_item], rows).view(-1, 1)
        which[:, 1] += len(rows)  # the item network's outputs come second
        return embedding(questions.tensor(which), outputs).sum((1, 2))

    def predict(self, batch: Batch, read: Tensor, weights: Tensor) -> Tensor:
        ability = vecdot(weights, self.student(read))  # (21, 22)
        return (-self.difficulty(batch)).add(ability, alpha=ABILITY_SCALE)  # (23)

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        layers = super().latent(batch, state)
        return layers | {"ability on each latent skill": self.student(layers["read"])}


class DeepIrtDi(IndependentNetworks):
    """On the erase/add memory (section III)."""

    training_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.01}
    search: ClassVar = {"slots": (10, 20, 50, 100), "dim": (20, 50, 100, 200), "depth": (2, 3, 4)}

    def __init__(
        self,
        sizes: Sizes,
        slots: Count = 50,
        dim: Count = 100,
        key_dim: Count = 50,
        hidden: Count = 50,
        depth: Count = 2,
    ) -> None:
        super().__init__(sizes, KeyValueMemory(slots, dim), key_dim, hidden, depth)


class DeepIrtHn(IndependentNetworks):
    """On the hypernetwork (section IV)."""

    memory: HyperMemory
    search: ClassVar = {
        "slots": (10, 20, 50),
        "rounds": (1, 2, 3, 6),
        "lags": (0, 1),
        "delta1": (1.0, 1.5),
        "delta2": (1.0, 1.5, 1.7),
    }

    def __init__(
        self,
        sizes: Sizes,
        slots: Count = 20,
        dim: Count = 50,
        key_dim: Count = 50,
        hidden: Count = 50,
        depth: Count = 2,
        rounds: Whole = 2,
        delta1: Amount = 1.5,
        delta2: Amount = 1.5,
        lags: Whole = 0,
    ) -> None:
        super().__init__(
            sizes, HyperMemory(slots, dim, rounds, (delta1, delta2), lags), key_dim, hidden, depth
        )

    @classmethod
    def presets(cls, has_items: bool) -> dict[str, dict[str, Any]]:
        names = "delta1", "delta2", "rounds", "lags"
        return {
            data: PAPER_SETTINGS
            | dict(zip(names, (delta1, delta2, *by_inputs[has_items]), strict=True))
            for data, (delta1, delta2, *by_inputs) in PRESETS.items()
        }

    def initial_state(self) -> State:
        return {"memory": reference.with_lags(self.memory.initial[None], self.memory.lags)}

    def read_and_write(
        self, batch: Batch, weights: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        values = batch.per_outcome(self.skill_value)
        stacked, rounds, deltas = batch.once(self.stacked), self.memory.rounds, self.memory.deltas
        return hyper_scan_stacked(  # (20, 29 to 35)
            "deep-irt-hn", weights, values, memory, stacked, rounds, deltas, batch.counts
        )

    def stacked(self) -> tuple[Tensor, ...]:
        return hyper.stack(self.memory.hyper_parameters())

    def gates(self, batch: Batch, state: State) -> tuple[Tensor, Tensor]:
        layer, values = self.memory, batch.per_outcome(self.skill_value)
        return reference.hyper_gates(
            state["memory"], values, layer.hyper_parameters(), layer.rounds, layer.deltas
        )[1:]

    def current(self, state: State) -> Tensor:
        return state["memory"][:, 0]
