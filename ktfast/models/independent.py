"""Deep-IRT with independent student and item networks (Tsutsumi et al., 2024)."""

from itertools import pairwise
from typing import Any, ClassVar

from torch import Tensor, nn

from ktfast.models.base import Sizes, State
from ktfast.models.batch import Batch
from ktfast.models.memory import MemoryModel
from ktfast.nn import ABILITY_SCALE, HyperMemory, KeyValueMemory
from ktfast.ops import checks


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

        def difficulty_network() -> nn.Module:
            return nn.Sequential(*_tanh_layers(key_dim, *[hidden] * depth), nn.Linear(hidden, 1))

        self.student = nn.Sequential(
            *_tanh_layers(*[memory.dim] * (depth - 1), memory.slots)
        )  # (21)
        self.of_item = None if self.item_key is None else difficulty_network()  # (14 to 16)
        self.of_skill = difficulty_network()  # (17 to 19)

    def skill_term(self, key: Tensor) -> Tensor:
        return self.of_skill(key)

    def item_term(self, key: Tensor) -> Tensor:
        assert self.of_item is not None
        return self.of_item(key)

    def head(self, read: Tensor, weights: Tensor, term: Tensor) -> Tensor:
        ability = (weights * self.student(read)).sum(-1)  # (22)
        return ABILITY_SCALE * ability - term[..., 0]  # (23)

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        layers = super().latent(batch, state)
        return layers | {"ability on each latent skill": self.student(layers["read"])}

    def difficulty(self, questions: Batch) -> Tensor:
        return self.terms(questions, self.skill_tables(questions))[:, 0]


class DeepIrtDi(IndependentNetworks):
    """On the erase/add memory (section III)."""

    training_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.01}
    search: ClassVar = {"slots": (10, 20, 50, 100), "dim": (20, 50, 100, 200), "depth": (2, 3, 4)}

    def __init__(
        self,
        sizes: Sizes,
        slots: int = 50,
        dim: int = 100,
        key_dim: int = 50,
        hidden: int = 50,
        depth: int = 2,
    ) -> None:
        super().__init__(sizes, KeyValueMemory(slots, dim), key_dim, hidden, depth)


class DeepIrtHn(IndependentNetworks):
    """On the hypernetwork (section IV)."""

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
        slots: int = 20,
        dim: int = 50,
        key_dim: int = 50,
        hidden: int = 50,
        depth: int = 2,
        rounds: int = 2,
        delta1: float = 1.5,
        delta2: float = 1.5,
        lags: int = 0,
    ) -> None:
        super().__init__(
            sizes, HyperMemory(slots, dim, rounds, (delta1, delta2), lags), key_dim, hidden, depth
        )
