"""Compares the fused ops with the float64 reference, for `ktfast info --check` and the tests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ktfast import ops
from ktfast.ops.accuracy import HALF_TOLERANCE, TOLERANCE, relative_error


def _leading(lengths: tuple[int, ...], packed: bool) -> tuple[int, ...]:
    return (sum(lengths),) if packed else (len(lengths), max(lengths, default=0))


@dataclass(frozen=True, kw_only=True)
class _Precision:
    half: bool = False  # on tensor cores

    @property
    def tolerance(self) -> float:
        return HALF_TOLERANCE if self.half else TOLERANCE


@dataclass(frozen=True)
class Case(_Precision):
    """A random problem. With `rounds` it is for the hypernetwork, and otherwise for erase/add."""

    lengths: tuple[int, ...]
    slots: int
    dim: int
    rounds: int | None = None
    lags: int = 0
    packed: bool = False
    shared: bool = False  # one first memory for all students
    deltas: tuple[float, float] = (1.3, 1.4)

    def inputs(self, seed: int = 0) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(seed)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        students, slots, dim = len(self.lengths), self.slots, self.dim
        rows = _leading(self.lengths, self.packed)
        owners = (
            () if self.shared else (students,) if self.rounds is None else (students, self.lags + 1)
        )
        inputs = {
            "weights": (2 * normal(*rows, slots)).softmax(-1),
            "state": normal(*owners, slots, dim),
        }
        if self.rounds is None:
            return inputs | {
                "erase": normal(*rows, dim).sigmoid(),
                "add": normal(*rows, dim).tanh(),
            }
        inputs["values"] = normal(*rows, dim)
        for name in ops.HyperParameters._fields[: None if self.lags else -2]:
            layer, kind = name.rsplit("_", 1)
            outs, ins = {"pool": (1, slots), "history": (dim, (self.lags + 1) * dim)}.get(
                layer, (dim, dim)
            )
            inputs[name] = normal(outs) / 4 if kind == "bias" else normal(outs, ins) / ins**0.5
        return inputs

    def run(
        self, inputs: dict[str, Tensor], lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        lengths = torch.tensor(self.lengths, dtype=torch.int64) if lengths is None else lengths
        scan: Callable[..., tuple[Tensor, Tensor]]
        if self.rounds is None:
            scan = ops.memory_scan_packed if self.packed else ops.memory_scan
            return scan(inputs["weights"], inputs["erase"], inputs["add"], inputs["state"], lengths)
        fields: list[Any] = [inputs.get(name) for name in ops.HyperParameters._fields]
        scan = ops.hyper_scan_packed if self.packed else ops.hyper_scan
        rows = inputs["weights"], inputs["values"]
        parameters = ops.HyperParameters(*fields)
        with ops.tensor_cores(self.half):
            return scan(
                *rows, inputs["state"], parameters, self.rounds, self.deltas, lengths=lengths
            )


@dataclass(frozen=True)
class AttentionCase(_Precision):
    """A random problem for the monotonic attention."""

    lengths: tuple[int, ...]
    heads: int
    width: int
    packed: bool = False
    strict: bool = False
    dropout: float = 0.0
    floor: float = 0.0
    tied: bool = False  # the keys are the queries too, and each head has one rate
    spread: float = 1.0  # of the queries and the keys

    def inputs(self, seed: int = 0) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(seed)
        rows = _leading(self.lengths, self.packed)
        queries, keys, values = torch.randn(3, *rows, self.heads * self.width, generator=generator)
        rates = torch.rand(*(() if self.tied else rows), self.heads, generator=generator)
        inputs = {"keys": self.spread * keys, "values": values, "rates": rates}
        return inputs if self.tied else inputs | {"queries": self.spread * queries}

    def run(self, inputs: dict[str, Tensor], lengths: Tensor | None = None) -> tuple[Tensor]:
        with ops.tensor_cores(self.half):
            reads = ops.monotonic_attention(
                inputs["keys" if self.tied else "queries"],
                inputs["keys"],
                inputs["values"],
                inputs["rates"],
                torch.tensor(self.lengths, dtype=torch.int64) if lengths is None else lengths,
                strict=self.strict,
                dropout=self.dropout,
                floor=self.floor,
                seed=torch.tensor(7).to(inputs["keys"].device),
            )
        return (reads,)


# Between them they take every path of the attention's kernels.
ATTENTION_CASES = [
    AttentionCase((70, 0, 1, 33), 2, 32, packed=True, strict=True, tied=True),
    AttentionCase((5, 40), 2, 37, dropout=0.2, floor=0.1),
]


def differentiate(
    run: Callable[[dict[str, Tensor]], tuple[Tensor, ...]], inputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    """The reads and any state, and every input's gradient for a fixed random loss."""
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
    outputs = run(leaves)
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(each.shape, generator=generator).to(each) for each in outputs]
    grads = torch.autograd.grad(outputs, [*leaves.values()], seeds, materialize_grads=True)
    named = zip(("reads", "last state"), map(Tensor.detach, outputs), strict=False)
    return dict(named) | dict(zip(leaves, grads, strict=True))


def errors(
    case: Case | AttentionCase, device: torch.device, inputs: dict[str, Tensor] | None = None
) -> dict[str, float]:
    inputs = inputs or case.inputs()
    expected = differentiate(case.run, {name: each.double() for name, each in inputs.items()})
    got = differentiate(case.run, {name: each.to(device) for name, each in inputs.items()})
    return {name: relative_error(got[name], expected[name]) for name in expected}
