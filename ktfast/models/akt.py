"""AKT: monotonic attention and Rasch embeddings (Ghosh, Heffernan and Lan, 2020).

It attends within windows of WINDOW answers. Its state is the embeddings of the open window.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, softplus

from ktfast.arrays import cut, ranges
from ktfast.errors import KtfastError
from ktfast.models.base import Model, Sizes, State, id_table
from ktfast.models.batch import Batch
from ktfast.models.settings import Count, Share
from ktfast.ops.attention import monotonic_attention
from ktfast.ops.dropout import Dropout

WINDOW = 200


class MonotonicLayer(nn.Module):
    def __init__(
        self, dim: int, heads: int, feed_forward: int, dropout: float, strict: bool
    ) -> None:
        super().__init__()
        self.strict = strict  # a step does not attend to itself
        self.key, self.value, self.output = (nn.Linear(dim, dim) for _ in range(3))
        self.decay = nn.Parameter(torch.linspace(-3, 3, heads).view(heads, 1, 1))
        # Fading pulls scores to zero, so it favours recent steps only once scores are positive.
        nn.init.xavier_normal_(self.key.weight)
        nn.init.normal_(self.key.bias, std=1.0)
        self.norm, self.dropout = nn.LayerNorm(dim), Dropout(dropout)
        self.feed_forward = None
        if feed_forward:
            self.feed_forward = nn.Sequential(
                nn.Linear(dim, feed_forward), nn.ReLU(inplace=True), nn.Linear(feed_forward, dim)
            )
            self.last_norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, y: Tensor, windows: NDArray) -> Tensor:
        rates = softplus(self.decay).flatten()
        reads = monotonic_attention(self.key(x), self.value(y), rates, windows, self.strict)
        x = self.norm(x + self.dropout(self.output(reads)))
        if self.feed_forward is None:
            return x
        return self.last_norm(x + self.dropout(self.feed_forward(x)))


class Akt(Model):
    """With items it has the Rasch embeddings; `items=False` leaves them out."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "window": WINDOW,
        "learning_rate": 0.0005,
        "batch_size": 12,
    }
    item_decay = 0.03  # the layers above can scale up whatever a weak penalty shrinks
    search: ClassVar = {"dim": (64, 128, 256), "heads": (4, 8), "dropout": (0.05, 0.1, 0.2)}
    window = WINDOW

    def __init__(
        self,
        sizes: Sizes,
        dim: Count = 128,
        heads: Count = 4,
        feed_forward: Count = 256,
        dropout: Share = 0.05,
    ) -> None:
        super().__init__()
        if dim % heads:
            raise KtfastError(f"akt's dim must be a multiple of heads; got {dim} and {heads}")
        self.skill = id_table(sizes.skills, dim, 0.5)
        self.outcome = id_table(2, dim, 0.5)
        self.item_difficulty = id_table(sizes.items, 1) if sizes.items > 1 else None
        if sizes.items > 1:
            self.skill_variation = id_table(sizes.skills, dim, 0.3)
            self.outcome_variation = id_table(2, dim, 0.3)
            self.shared_variation = id_table(1, dim, 2.0)
        self.knowledge_encoder = MonotonicLayer(dim, heads, feed_forward, dropout, strict=False)
        self.question_encoder = MonotonicLayer(dim, heads, 0, dropout, strict=False)
        with torch.no_grad():  # so that the retriever starts by matching like with like
            self.question_encoder.output.weight *= 0.1
        self.retriever = MonotonicLayer(dim, heads, feed_forward, dropout, strict=True)
        self.head = nn.Sequential(
            *(nn.Linear(2 * dim, 2 * dim), nn.ReLU(inplace=True), Dropout(dropout)),
            *(nn.Linear(2 * dim, dim), nn.ReLU(inplace=True), nn.Linear(dim, 1)),
        )

    def initial_state(self) -> State:
        return {"window": self.skill.new_zeros(1, WINDOW, 2 * self.skill.shape[1])}

    def varied(self, variation: Tensor) -> Tensor:
        return variation + self.shared_variation

    def embed(self, batch: Batch) -> Tensor:
        """The question's and the answer's embeddings, side by side."""
        question = batch.per_skills(self.skill)
        answer = embedding(batch.outcomes, self.outcome)
        if self.item_difficulty is not None:
            difficulty = batch.per_item(self.item_difficulty)
            question = question + difficulty * batch.per_skills(self.skill_variation, self.varied)
            answer = answer + difficulty * embedding(batch.outcomes, self.outcome_variation)
        return torch.cat([question, question + answer], 1)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        held = batch.positions % WINDOW
        totals = held + batch.lengths
        starts = np.cumsum(totals) - totals
        slots = np.arange(len(held)) * WINDOW  # where each student's window starts in the state
        new = batch.tensor(ranges(starts + held, batch.lengths))
        rows = self.embed(batch)
        if held.any():
            earlier = state["window"].flatten(0, 1)[batch.tensor(ranges(slots, held))]
            rows = rows.new_zeros(int(totals.sum()), rows.shape[1]).index_put((new,), rows)
            rows = rows.index_put((batch.tensor(ranges(starts, held)),), earlier)
        windows = cut(totals, WINDOW)[2]

        questions, answers = rows.chunk(2, 1)
        context = self.question_encoder(questions, questions, windows)
        knowledge = self.retriever(
            context, self.knowledge_encoder(answers, answers, windows), windows
        )
        logits = self.head(torch.cat([knowledge, questions], 1))[new, 0]

        left = totals % WINDOW
        window = rows.new_zeros(state["window"].shape)
        kept = rows.detach()[batch.tensor(ranges(starts + totals - left, left))]
        window.view(-1, rows.shape[1])[batch.tensor(ranges(slots, left))] = kept
        return logits, {"window": window}
