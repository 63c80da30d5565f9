"""Bayesian knowledge tracing (Corbett and Anderson, 1994), fitted by gradient descent."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.host import HostModel
from ktfast.models.practice import Practice
from ktfast.models.state import State


class Bkt(HostModel):
    """Each skill has a prior, and chances to learn, guess and slip. Several skills are averaged."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "items": False,
        "learning_rate": 0.05,
        "batch_size": 128,
        "weight_decay": 1e-5,
    }

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.typical = nn.Parameter(torch.tensor([0.4, 0.15, 0.25, 0.12]).logit())
        self.skill = id_table(sizes.skills, 4)

    def initial_state(self) -> State:
        """A ledger of the log odds of knowing each skill."""
        return {"odds": [b""]}

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        practice, tensor = Practice(batch), batch.tensor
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
        carried = tensor(practice.recalled(state["odds"], [np.nan])[:, 0])
        start = torch.where(carried.isnan(), prior.logit()[tensor(practice.start)], carried)
        after = torch.logaddexp(scale + start, shift)
        known = torch.where(tensor(practice.first), start, after.roll(1)).sigmoid()

        probability = practice.tensor_mean(known * (1 - slip) + (1 - known) * guess)
        odds = after.detach().cpu().numpy()[practice.last, None]
        return probability.logit(1e-6), {"odds": practice.stored(state["odds"], odds)}
