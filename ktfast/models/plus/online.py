"""deep-irt-plus on a single answer, where a NumPy call costs a fraction of PyTorch's."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from ktfast.models.batch import Batch
from ktfast.models.plus import network
from ktfast.models.state import State

MOST_REMEMBERED = 1 << 16


def _on_arrays(layer: nn.Linear) -> Callable[[NDArray], NDArray]:
    weight = layer.weight.detach().numpy().T
    if layer.bias is None:
        return lambda inputs: inputs.dot(weight)
    bias = layer.bias.detach().numpy()[None]
    return lambda inputs: inputs.dot(weight) + bias


class Online:
    """A view of a trained model's weights on the CPU. Each batch is one answer of one student."""

    maths = network.NUMPY
    drop_inputs = drop_hidden = staticmethod(lambda rows: rows)

    def __init__(self, model: Any) -> None:
        self.model, self.embeds, self.bounds = model, model.embeds, model.bounds
        self.rows: dict[tuple[bytes, int | None], NDArray] = {}
        for name in network.LAYERS:
            setattr(self, name, _on_arrays(getattr(model, name)))
        for name, weights in model.named_parameters(recurse=False):
            if name.startswith("item_"):
                setattr(self, name, weights.detach().numpy())

    def _of_skills(self, batch: Batch, outcome: int | None = None) -> NDArray:
        """Their key; or with the batch's outcome, their value."""
        which, model = (batch.skills.members.tobytes(), outcome), self.model
        if (found := self.rows.get(which)) is None:
            if len(self.rows) >= MOST_REMEMBERED:
                self.rows.clear()
            rows = (
                batch.per_skills(model.skill_key)
                if outcome is None
                else batch.per_outcome(model.skill_value)
            )
            found = self.rows[which] = rows.numpy()
        return found

    def _question(self, batch: Batch, context: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        x, places, trust = self.model.inputs(batch, context)
        vectors = batch.vector_array if self.model.sizes.item_features else None
        of_skills = self._of_skills(batch)
        key = network.key_of(self, of_skills, places, trust, vectors)
        return key, network.question_of(self, key, x), x

    def logit(self, batch: Batch, state: State) -> tuple[float, State]:
        context = self.model.context_of(batch, state, batch.owner)
        key, question, x = self._question(batch, context)
        memory = state["memory"].numpy()
        logit = network.logits_of(self, memory[0], key, question, x).item()
        return logit, {"question": question, "memory": memory}

    def after(self, answer: Batch, state: State, known: State | None) -> State:
        context, evidence, after = self.model.describe(answer, state)
        question = known["question"] if known else self._question(answer, context)[1]
        memory = known["memory"] if known else state["memory"].numpy()
        of_outcome = self._of_skills(answer, int(answer.correct[0]))
        erase, add = network.gates_of(self, question, of_outcome, evidence)
        after["memory"] = torch.from_numpy(memory + (add - erase * memory))  # (7)
        return after
