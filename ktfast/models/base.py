"""What every model offers to the trainer and the tracer."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.data.coding import NO_FEATURES, Coding
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.models.batch import Batch, single_answers, to_device

State = dict[str, Tensor]  # each tensor has a row for each student
STATE_BYTES, LEAST_BYTES = 1 << 26, 16  # for all students at once, and counted for each


class Sizes(NamedTuple):
    """What a model's constructor is told about the data.

    Attributes:
        skills: Rows that a table of skills needs, counting row 0 for unseen ones.
        items: The same for items. It is 1 when there are none, or the model is to ignore them.
        measures: Which of time, response_time, attempts, hints and first_action `Batch.measure`
            has values for.
        features: The width of `Batch.features`, which are known before each answer; 0 for none.
        after_features: The width of `Batch.after_features`, which are known only after it.
        item_features: The width of `Batch.item_features`.

    Example:
        >>> sizes = ktfast.Sizes(skills=5, items=25)
        >>> sizes.skills, sizes.features
        (5, 0)
    """

    skills: int
    items: int
    measures: tuple[str, ...] = ()
    features: int = 0
    after_features: int = 0
    item_features: int = 0


class Model(nn.Module):
    """The base of every model. A subclass needs a constructor, `initial_state` and `forward`.

    The constructor takes `Sizes` and then the model's options, as keywords with defaults. Given
    values are checked against their annotations, and must be such as JSON can hold.

    A tensor with an entry for each skill or item has that as its first dimension, so that a saved
    model can take on new ids. Parameters named `item_*` get the penalty `item_decay`.

    Attributes:
        training_defaults: Values that replace the defaults of `Settings`.
        item_decay: The penalty on items' parameters, where each item has enough answers.
        search: For `tune`, the values to try for each option.
        has_memory: Whether it has `latent`.
        window: Its state restarts after this many answers; 0 never does.
    """

    training_defaults: ClassVar[dict[str, Any]] = {}
    item_decay: ClassVar[float] = 1e-4
    search: ClassVar[dict[str, tuple[Any, ...]]] = {}
    has_memory: ClassVar[bool] = False
    window: ClassVar[int] = 0
    feature_coding: Coding = NO_FEATURES  # ktfast sets it, for the questions that `probe` makes up

    def __init_subclass__(cls) -> None:
        # A parent's shortcut for mastery would pass a new `forward` by.
        def owner(name: str) -> int:
            return next(i for i, each in enumerate(cls.__mro__) if name in vars(each))

        if owner("forward") < owner("probe"):
            cls.probe = Model.probe  # type: ignore[method-assign]

    @classmethod
    def presets(cls, has_items: bool) -> dict[str, dict[str, Any]]:
        """Named sets of options and settings, for `preset=`."""
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        """Learns what it can from the training students before any gradient step.

        `fresh` is false when a saved model goes on training.
        """

    def initial_state(self) -> State:
        """The state of one student who has answered nothing: tensors whose first size is 1."""
        return {}

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """Each answer's logit `[L]` from what came before it, and the state after the last ones."""
        raise NotImplementedError

    def new_students(self, count: int) -> State:
        return {
            name: each.expand(count, *each.shape[1:]) for name, each in self.initial_state().items()
        }

    def difficulty(self, questions: Batch) -> Tensor:
        """Unless the model has a difficulty of its own, minus a new student's logit."""
        return -self(questions, self.new_students(len(questions)))[0]

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        """The layers between the memory and the prediction, for one answer of each student."""
        raise NotImplementedError

    def probe(self, state: State, positions: NDArray, skills: NDArray) -> Tensor:
        """`[B, K]`: each student's logit on an unseen item of each skill."""
        students, count = len(positions), len(skills)
        items, which = np.zeros(students * count, np.int32), np.tile(np.arange(count), students)
        sets = SkillSets.singles(skills)
        questions = single_answers(
            items, which, sets, self.device, positions.repeat(count), coding=self.feature_coding
        )
        return self(questions, select(state, np.arange(students).repeat(count)))[0].view(
            students, count
        )


def most_students(state: State) -> int:
    """How many students' states of this kind to hold at once."""
    size = sum(math.prod(each.shape[1:]) * each.element_size() for each in state.values())
    return max(STATE_BYTES // max(size, LEAST_BYTES), 1)


def select(state: State, students: NDArray) -> State:
    return {name: each[to_device(students, each.device)] for name, each in state.items()}


def restarted(model: Model, state: State, restart: NDArray[np.bool_]) -> State:
    """With the marked students back at the initial state."""
    return {
        name: initial.where(
            to_device(restart, initial.device).view(-1, *[1] * (initial.ndim - 1)), state[name]
        )
        for name, initial in model.initial_state().items()
    }


def id_table(count: int, width: int, spread: float = 0.0) -> nn.Parameter:
    """An embedding with normal entries."""
    return nn.Parameter(spread * torch.randn(count, width))
