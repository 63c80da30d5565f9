"""Adam with clipping, an L2 penalty, weight averaging and early stopping.

Every epoch seeds its own randomness, so `snapshot` and `restore` resume a run exactly. Nothing
inside an epoch waits for the device, so the host prepares each batch while the last one runs.
"""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel

from ktfast.data.vocabulary import Encoded
from ktfast.errors import KtfastError
from ktfast.inference import devices, metrics, walking
from ktfast.models import bundles
from ktfast.models.base import Model
from ktfast.models.batch import Batch
from ktfast.models.settings import Settings
from ktfast.models.state import State, detached, restarted, select
from ktfast.ops import precision
from ktfast.training import processes, turns
from ktfast.training.schedule import Step, plan_epoch
from ktfast.training.settings import for_data

HIDDEN_ITEMS, HIDDEN_SKILLS = 0.02, 0.004  # shares of answers shown as unseen
LOSS_SLACK = 0.02  # on a small log, AUC can creep up while the model grows wildly overconfident
NEGLIGIBLE, ZEROING_STEPS = 1e-18, 100


class Diverged(KtfastError):
    """The loss, or a prediction, is not finite."""


class _Stepper(nn.Module):
    """One step's logits and targets. Each lane's state carries over to the next step, detached."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.carried: State = {}
        self.lanes = np.zeros(0, np.int64)

    def forward(self, data: Encoded, step: Step) -> tuple[Tensor, Tensor]:
        model = self.model
        batch = Batch(data, step.starts, step.lengths, step.positions, model.device)
        if step.fresh.all():
            state = model.new_students(len(step.lanes))
        else:
            sources = (step.lanes[:, None] == self.lanes).argmax(1)
            sources, fresh = batch.sent_with_ids(sources, step.fresh)
            state = restarted(model.initial_state(), select(self.carried, sources), fresh)
        batch, logits, state = bundles.forward(model, batch, state)
        self.carried, self.lanes = detached(state), step.lanes
        return logits, batch.targets


class Trainer:
    def __init__(
        self,
        model: Model,
        settings: Settings,
        training: Encoded,
        validation: Encoded,
        fresh: bool = True,
        scored: NDArray[np.bool_] | None = None,
    ) -> None:
        """`scored` marks the validation answers that count, where the others are their history."""
        started = _clocks()
        with _exactly(settings.seed, model.device):
            model.prepare(training, settings.window, settings.seed, fresh)
        self.uncounted = _clocks() - started  # goes on the first epoch's time
        self.model = model.train()
        self.settings = settings = for_data(settings, training)
        self.training, self.validation = training, validation
        self.scored = slice(None) if scored is None else scored
        self.averaged = _copy(model).eval().requires_grad_(False)
        self.best = _copy(self.averaged)
        self.history: list[dict[str, Any]] = []
        self.best_epoch: dict[str, Any] = {}
        self.steps = 0
        self.stopped = False  # by a callback
        self.rank, self.processes = processes.rank_and_count()
        self.stepper: nn.Module = _Stepper(model)
        if self.processes > 1:
            self.stepper = DistributedDataParallel(self.stepper, broadcast_buffers=False)
        groups = [
            {
                "params": [
                    p for name, p in model.named_parameters() if name.startswith("item_") == own
                ],
                "weight_decay": decay,
            }
            for own, decay in ((False, settings.weight_decay), (True, settings.item_decay))
        ]
        self.optimizer = torch.optim.Adam(groups, settings.learning_rate, fused=True)

    @property
    def finished(self) -> bool:
        if not self.history:
            return False
        epoch = self.history[-1]["epoch"]
        return (
            self.stopped
            or epoch >= self.settings.epochs
            or epoch - self.best_epoch["epoch"] >= self.settings.patience
        )

    def run_epoch(self, progress: Callable[[list[Step]], Iterable[Step]] = iter) -> dict[str, Any]:
        """Trains for an epoch, unless there are to be none, and then validates."""
        epoch = min(len(self.history) + 1, self.settings.epochs)
        started, self.uncounted = _clocks() - self.uncounted, np.zeros(2)
        loss = self.train_epoch(epoch, progress) if epoch else None
        probability = walking.predict(self.averaged, self.validation, self.settings.window)
        if not (math.isfinite(loss or 0) and np.isfinite(probability).all()):
            raise Diverged(
                f"the loss stopped being finite in epoch {epoch}; try a lower learning_rate"
            )
        record = {"epoch": epoch, "training_loss": loss} | metrics.score(
            self.validation.correct[self.scored], probability[self.scored]
        )
        record["seconds"], record["cpu_seconds"] = (_clocks() - started).tolist()
        self.history.append(record)
        is_calibrated = record["loss"] <= min(each["loss"] for each in self.history) + LOSS_SLACK
        if not self.best_epoch or (is_calibrated and _merit(record) > _merit(self.best_epoch)):
            self.best_epoch = record
            self.best.load_state_dict(self.averaged.state_dict())
        return record

    def train_epoch(
        self, epoch: int, progress: Callable[[list[Step]], Iterable[Step]] = iter
    ) -> float:
        """Returns the mean loss."""
        settings, device = self.settings, self.model.device
        random = np.random.default_rng([settings.seed, epoch])
        steps = plan_epoch(
            self.training, settings.batch_size, settings.chunk, settings.window, random
        )
        data = self.training.with_ids_hidden(HIDDEN_ITEMS, HIDDEN_SKILLS, random)
        # Every answer weighs the same, whichever step and process it falls in.
        weight = self.processes * len(steps) / len(data.correct)
        parameters: list[Tensor] = [*self.model.parameters()]
        averages: list[Tensor] = [*self.averaged.parameters()]
        losses = []
        with (
            _exactly(int(random.integers(1 << 62)) + self.rank, device),
            precision.tensor_cores(settings.precision == "mixed"),
        ):
            for step in progress(steps):
                self.optimizer.zero_grad()
                losses.append(self._find_gradients(data, step, weight))
                if settings.clip:
                    self._clip(parameters)
                self.optimizer.step()
                self.steps += 1
                with torch.no_grad():
                    span = min(settings.average * len(steps), self.steps / 4)
                    torch._foreach_lerp_(averages, parameters, 1 / max(span, 1))
                    if self.steps % ZEROING_STEPS == 0:
                        self._zero_negligible()
                turns.pause()
        total = torch.stack(losses).sum()
        turns.pause(until_done=True)
        if self.processes > 1:
            torch.distributed.all_reduce(total)
        return float(total) / len(data.correct)

    def _clip(self, parameters: list[Tensor]) -> None:
        """Fused Adam divides the gradients by `grad_scale` as it reads them."""
        norms = torch._foreach_norm([each.grad for each in parameters if each.grad is not None])
        excess = torch.linalg.vector_norm(torch.stack(norms)) / self.settings.clip
        self.optimizer.grad_scale = excess.clamp_(min=1)  # type: ignore[attr-defined]

    def _zero_negligible(self) -> None:
        """The penalty would shrink unused weights into denormals, which slow Intel processors."""
        for weights, moments in self.optimizer.state.items():
            for each in weights, moments["exp_avg"]:
                each.masked_fill_(each.abs() < NEGLIGIBLE, 0)

    def _find_gradients(self, data: Encoded, step: Step, weight: float) -> Tensor:
        """Of `weight` times the summed loss of this process's lanes, which it returns."""
        own = step.lanes % self.processes == self.rank
        if is_idle := not own.any():  # it must still join the others in summing gradients
            zero = np.zeros(1, np.int64)
            step, weight = Step(zero - 1, zero, zero + 1, zero, zero == 0), 0
        else:
            step = Step(*(each[own] for each in step))
        logits, targets = self.stepper(data, step)
        with torch.no_grad():  # PyTorch's own derivative of the loss takes more launches
            loss = binary_cross_entropy_with_logits(logits, targets, reduction="sum")
            slopes = logits.sigmoid().sub_(targets).mul_(weight)
        logits.backward(slopes)
        return 0 * loss if is_idle else loss

    def _models(self) -> dict[str, Model]:
        return {"model": self.model, "averaged": self.averaged, "best": self.best}

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {
            f"{part}/{name}": each
            for part, model in self._models().items()
            for name, each in model.state_dict().items()
        }
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": each for name, each in moments.items()}
        return tensors, {
            "history": self.history,
            "best_epoch": self.best_epoch,
            "steps": self.steps,
        }

    def restore(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        for part, model in self._models().items():
            model.load_state_dict({name: tensors[f"{part}/{name}"] for name in model.state_dict()})
        saved = self.optimizer.state_dict()
        for key, tensor in tensors.items():
            if key.startswith("adam/"):
                _, index, name = key.split("/")
                saved["state"].setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict(saved)
        self.history, self.best_epoch, self.steps = (
            facts["history"],
            facts["best_epoch"],
            facts["steps"],
        )


@contextmanager
def _exactly(seed: int, device: torch.device) -> Iterator[None]:
    """Gives the same result each time, whatever the caller's own settings."""
    with devices.seeded(seed, device), devices.repeatable(device), precision.float32(device):
        yield


def _copy(model: Model) -> Model:
    twin = copy.deepcopy(model)
    for part in twin.modules():
        if isinstance(part, nn.RNNBase):  # cuDNN wants its weights in one piece
            part.flatten_parameters()
    return twin


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def _merit(record: dict[str, Any]) -> float:
    return -record["loss"] if record["auc"] is None else record["auc"]
