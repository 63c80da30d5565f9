"""Bayesian knowledge tracing (Corbett and Anderson, 1994), fitted by gradient descent."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ktfast.models.base import Model, Sizes, State, id_table
from ktfast.models.batch import Batch
from ktfast.models.practice import Practice, cell_count

NOT_STARTED = -1e30  # in the state, which otherwise holds the log odds of knowing each skill


class Bkt(Model):
    """Each skill has a prior, and chances to learn, guess and slip. Several skills are averaged."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "items": False,
        "learning_rate": 0.05,
        "batch_size": 128,
        "weight_decay": 1e-5,
    }

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.cells = cell_count(sizes)
        self.typical = nn.Parameter(torch.tensor([0.4, 0.15, 0.25, 0.12]).logit())
        self.skill = id_table(sizes.skills, 4)

    def initial_state(self) -> State:
        return {"odds": torch.full((1, self.cells), NOT_STARTED, device=self.device)}

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        practice, tensor = Practice(batch, self.cells), batch.tensor
        chances = (
            self.typical + nn.functional.embedding(tensor(practice.skill), self.skill)
        ).sigmoid()
        prior, learn, guess, slip = chances.unbind(1)
        right = tensor(batch.correct[practice.row] == 1)
        if_known, if_not = torch.where(right, 1 - slip, slip), torch.where(right, guess, 1 - guess)

        # An answer maps the odds of knowing to scale * odds + shift. In logs, compose those maps
        # along each run by doubling.
        scale = (if_known / if_not / (1 - learn)).log()
        shift = (learn / (1 - learn)).log()
        index, reach = np.arange(len(practice.row)), 1
        while reach <= practice.rank.max():
            inside, earlier = (
                tensor(practice.rank >= reach),
                tensor(np.maximum(index - reach, practice.start)),
            )
            shift = torch.where(inside, torch.logaddexp(scale + shift[earlier], shift), shift)
            scale = torch.where(inside, scale + scale[earlier], scale)
            reach *= 2
        cells = state["odds"].flatten()
        carried = cells[tensor(practice.cell)]
        start = torch.where(carried == NOT_STARTED, prior.logit()[tensor(practice.start)], carried)
        after = torch.logaddexp(scale + start, shift)
        known = torch.where(tensor(practice.first), start, after.roll(1)).sigmoid()

        probability = practice.tensor_mean(known * (1 - slip) + (1 - known) * guess)
        last = np.flatnonzero(practice.last)
        cells = cells.index_put((tensor(practice.cell[last]),), after[tensor(last)].detach())
        return probability.logit(1e-6), {"odds": cells.view_as(state["odds"])}
