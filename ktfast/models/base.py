"""What every model offers to the trainer and the tracer."""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.data.coding import NO_FEATURES, Coding
from ktfast.data.skill_sets import SkillSets
from ktfast.data.vocabulary import Encoded
from ktfast.models.batch import Batch, single_answers
from ktfast.models.state import State, repeated, select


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


class SingleSteps(Protocol):
    """Each batch is one answer of one student."""

    def logit(self, batch: Batch, state: State) -> tuple[float, State]:
        """With what it worked out that `after` can use."""

    def after(self, answer: Batch, state: State, known: State | None) -> State:
        """`known` is from `logit`, if that had the same question and state."""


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

    Example:
        >>> import torch
        >>> class Streak(ktfast.Model):
        ...     def __init__(self, sizes):
        ...         super().__init__()
        ...         self.weight = torch.nn.Parameter(torch.ones(1))
        ...
        ...     def initial_state(self):
        ...         return {"last": torch.zeros(1, device=self.device)}
        ...
        ...     def forward(self, batch, state):
        ...         signs = 2.0 * batch.outcomes - 1
        ...         ends = batch.tensor(batch.lengths.cumsum())
        ...         starts = ends - batch.tensor(batch.lengths)
        ...         previous = signs.roll(1).index_put((starts,), state["last"])
        ...         return self.weight * previous, {"last": signs[ends - 1]}
        >>> ktfast.check_model(Streak)
    """

    training_defaults: ClassVar[dict[str, Any]] = {}
    item_decay: ClassVar[float] = 1e-4
    search: ClassVar[dict[str, tuple[Any, ...]]] = {}
    has_memory: ClassVar[bool] = False
    window: ClassVar[int] = 0
    feature_coding: Coding = NO_FEATURES  # ktfast sets it, for the questions that `probe` makes up

    def __init_subclass__(cls) -> None:
        # A parent's shortcuts would pass a new `forward` by.
        def owner(name: str) -> int:
            return next(i for i, each in enumerate(cls.__mro__) if name in vars(each))

        for shortcut in "ask", "online", "probe":
            if owner("forward") < owner(shortcut):
                setattr(cls, shortcut, getattr(Model, shortcut))

    @classmethod
    def presets(cls, has_items: bool) -> dict[str, dict[str, Any]]:
        """Names sets of options and settings, for `preset=`.

        Args:
            has_items: Whether the log has items.

        Returns:
            Each set, by its name.
        """
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        """Learns what it can from the training students before any gradient step.

        Args:
            data: The training students' answers, in the model's numbers.
            window: Histories restart after this many answers; 0 never does.
            seed: The run's seed.
            fresh: False when a saved model goes on training.
        """

    def initial_state(self) -> State:
        """Gives the state of one student who has answered nothing.

        Returns:
            Tensors by name, whose first size is 1.
        """
        return {}

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """Predicts each answer from what came before it, in training, in batches and online.

        Args:
            batch: L answers of B students.
            state: As `initial_state` gives it, with a row for each of the B students.

        Returns:
            The logits `[L]`, and the state after each student's last answer.
        """
        raise NotImplementedError

    def new_students(self, count: int) -> State:
        return repeated(self.initial_state(), count)

    def is_cleared_after(self, window: int) -> bool:
        """Whether restarting a history after that many answers takes a new state."""
        return True

    def at_its_fullest(self, state: State, positions: NDArray) -> tuple[State, NDArray]:
        """What mastery is worked out from, where a state holds more than its next answer sees."""
        return state, positions

    def ask(self, questions: Batch, state: State, askers: NDArray) -> Tensor:
        """`[L]`: each question's logit, as the next answer of the student that `askers` numbers."""
        return self(questions, select(state, askers))[0]

    def online(self) -> "SingleSteps | None":
        """A quicker way than `forward` to take one answer at a time, once the weights are fixed."""
        return None

    def difficulty(self, questions: Batch) -> Tensor:
        """Unless the model has a difficulty of its own, minus a new student's logit."""
        return -self(questions, self.new_students(len(questions)))[0]

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        """The layers between the memory and the prediction, for one answer of each student."""
        raise NotImplementedError

    def probe(
        self, state: State, positions: NDArray, skills: NDArray, times: NDArray | None
    ) -> Tensor:
        """`[B, K]`: each student's logit on an unseen item of each skill, at their time."""
        questions, askers = self.new_items(positions, skills, times)
        return self.ask(questions, state, askers).view(len(positions), len(skills))

    def new_items(
        self, positions: NDArray, skills: NDArray, times: NDArray | None
    ) -> tuple[Batch, NDArray]:
        """The questions of `probe`, and whose each is."""
        askers, which = np.divmod(np.arange(len(positions) * len(skills)), len(skills))
        questions = single_answers(
            np.zeros(len(askers), np.int32),
            which,
            SkillSets.singles(skills),
            self.device,
            positions[askers],
            {} if times is None else {"time": times[askers]},
            self.feature_coding,
        )
        return questions, askers


def id_table(count: int, width: int, spread: float = 0.0) -> nn.Parameter:
    """An embedding with normal entries."""
    return nn.Parameter(spread * torch.randn(count, width))
