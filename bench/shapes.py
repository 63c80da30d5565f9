"""The one list of shapes, and the speed-ups that the project aims for."""

from dataclasses import dataclass

import numpy as np

from ktfast.ops.verify import Case


@dataclass(frozen=True)
class Shape:
    students: int
    steps: int
    slots: int
    dim: int
    lags: int | None = None  # None for the erase/add memory; the hypernetwork has two rounds
    training: bool = True
    ragged: bool = False
    cpu_target: float = 1  # times the fastest baseline

    def __str__(self) -> str:
        op = "memory" if self.lags is None else f"hyper lags={self.lags}"
        kind = ("train" if self.training else "infer") + " ragged" * self.ragged
        return f"{op} {self.students}x{self.steps}x{self.slots}x{self.dim} {kind}"

    def lengths(self) -> tuple[int, ...]:
        """Ragged ones are log-normal, and leave about two thirds of the batch as padding."""
        if not self.ragged:
            return (self.steps,) * self.students
        drawn = np.random.default_rng(0).lognormal(np.log(self.steps / 5), 1.2, self.students - 1)
        return (self.steps, *drawn.clip(1, self.steps).astype(int).tolist())

    def case(self, packed: bool = False) -> Case:
        lengths = self.lengths() if packed else (self.steps,) * self.students
        return Case(
            lengths,
            self.slots,
            self.dim,
            None if self.lags is None else 2,
            self.lags or 0,
            packed,
            shared=True,
        )

    def flops_per_answer(self) -> int:
        """Erase/add: 3 multiply-adds an element forward, 9 back. Hypernetwork: its products."""
        if self.lags is None:
            return 2 * self.slots * self.dim * (12 if self.training else 3)
        return (
            2
            * self.slots
            * self.dim**2
            * (self.lags + 5 if self.lags else 4)
            * (3 if self.training else 1)
        )

    def targets(self, device: str, tensor_cores: bool = False) -> dict[str, float]:
        """Against "eager", or the "fastest" baseline."""
        if device == "cpu" or self.cpu_target == 1:
            return {"fastest": self.cpu_target}
        if self.lags is None:
            return {"eager": 100, "fastest": 10}
        return {"eager": 25, "fastest": 8} if tensor_cores else {"eager": 10, "fastest": 3}


SHAPES = [
    Shape(64, 200, 50, 200, cpu_target=5),
    Shape(32, 200, 50, 96, cpu_target=8),
    Shape(32, 200, 20, 48, cpu_target=20),
    Shape(32, 200, 50, 100, lags=0, cpu_target=1.7),
    Shape(32, 200, 50, 100, lags=1, cpu_target=1.7),
    Shape(32, 200, 20, 50, lags=0, cpu_target=3),
    Shape(64, 200, 50, 100, ragged=True),
    Shape(256, 50, 10, 10),
    Shape(1, 2000, 50, 100),
    Shape(8, 100, 200, 200),
    Shape(256, 200, 50, 100, training=False, ragged=True),
    Shape(256, 1, 20, 50, training=False),
    Shape(1, 1, 50, 100, training=False),
    Shape(32, 200, 20, 50, lags=0, ragged=True),
    Shape(256, 30, 10, 10, lags=1),
    Shape(1, 2000, 50, 100, lags=0),
    Shape(4, 40, 200, 200, lags=0),
    Shape(16, 2000, 37, 71, lags=0),  # past the tape budget
    Shape(128, 100, 20, 50, lags=0, training=False, ragged=True),
    Shape(1, 1, 20, 50, lags=0, training=False),
]
