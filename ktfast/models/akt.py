"""AKT: monotonic attention and Rasch embeddings (Ghosh, Heffernan and Lan, 2020).

It attends within windows of WINDOW answers.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, softplus

from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.settings import Count, Share
from ktfast.models.state import State
from ktfast.models.windows import WINDOW, Windowed, Windows, check_heads, empty_window
from ktfast.ops.attention import monotonic_attention
from ktfast.ops.dense import Linear
from ktfast.ops.dropout import Dropout


class MonotonicLayer(nn.Module):
    def __init__(
        self, dim: int, heads: int, feed_forward: int, dropout: float, strict: bool
    ) -> None:
        super().__init__()
        self.strict = strict  # a step does not attend to itself
        self.key, self.value, self.output = (Linear(dim, dim) for _ in range(3))
        self.decay = nn.Parameter(torch.linspace(-3, 3, heads).view(heads, 1, 1))
        # Fading pulls scores to zero, so it favours recent steps only once scores are positive.
        nn.init.xavier_normal_(self.key.weight)
        nn.init.normal_(self.key.bias, std=1.0)
        self.norm, self.dropout = nn.LayerNorm(dim), Dropout(dropout)
        self.feed_forward = None
        if feed_forward:
            self.feed_forward = nn.Sequential(
                Linear(dim, feed_forward), nn.ReLU(inplace=True), Linear(feed_forward, dim)
            )
            self.last_norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
        keys, rates = self.key(x), softplus(self.decay).flatten()
        reads = monotonic_attention(keys, keys, self.value(y), rates, lengths, strict=self.strict)
        x = self.norm(x + self.dropout(self.output(reads)))
        if self.feed_forward is None:
            return x
        return self.last_norm(x + self.dropout(self.feed_forward(x)))


class Akt(Windowed):
    """With items it has the Rasch embeddings; `items=False` leaves them out."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "window": WINDOW,
        "learning_rate": 0.0005,
        "batch_size": 12,
    }
    item_decay = 0.03  # the layers above can scale up whatever a weak penalty shrinks
    search: ClassVar = {"dim": (64, 128, 256), "heads": (4, 8), "dropout": (0.05, 0.1, 0.2)}

    def __init__(
        self,
        sizes: Sizes,
        dim: Count = 128,
        heads: Count = 4,
        feed_forward: Count = 256,
        dropout: Share = 0.05,
    ) -> None:
        super().__init__()
        check_heads(dim, heads)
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
            *(Linear(2 * dim, 2 * dim), nn.ReLU(inplace=True), Dropout(dropout)),
            *(Linear(2 * dim, dim), nn.ReLU(inplace=True), Linear(dim, 1)),
        )

    def initial_state(self) -> State:
        return empty_window(self.skill)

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
        windows = Windows(batch, state, self.embed(batch))
        questions, answers = windows.rows.chunk(2, 1)
        context = self.question_encoder(questions, questions, windows.counts)
        knowledge = self.knowledge_encoder(answers, answers, windows.counts)
        knowledge = self.retriever(context, knowledge, windows.counts)
        return self.head(windows.own(torch.cat([knowledge, questions], 1)))[:, 0], windows.state
