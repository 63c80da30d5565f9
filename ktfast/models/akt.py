"""AKT: monotonic attention and Rasch embeddings (Ghosh, Heffernan and Lan, 2020).

It attends within windows of WINDOW answers. Its state is the embeddings of the open window.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, softplus

from ktfast.data.log import cut, ranges
from ktfast.errors import KtfastError
from ktfast.models.base import Model, Sizes, State, id_table
from ktfast.models.batch import Batch

WINDOW = 200
BLOCK = 25  # queries at a time; blocks skip both the future and the windows that have ended


class Windows:
    """Moves packed rows to a grid `[windows, steps]`, longest window first, and back."""

    def __init__(self, lengths: NDArray, batch: Batch) -> None:
        order = np.argsort(-lengths, kind="stable")
        steps = np.arange(lengths.max())
        self.grid = batch.tensor(
            (np.cumsum(lengths) - lengths)[order, None]
            + np.minimum(steps, lengths[order, None] - 1)
        )
        # Each block is its first step, its end, and how many windows reach it.
        self.blocks = [
            (first, min(first + BLOCK, len(steps)), int((lengths > first).sum()))
            for first in range(0, len(steps), BLOCK)
        ]
        first, end, count = np.array(self.blocks).T
        sizes = (end - first) * count
        block, step = np.divmod(ranges(np.zeros_like(lengths), lengths), BLOCK)
        rank = np.argsort(order).repeat(lengths)
        self.packed = batch.tensor(
            (np.cumsum(sizes) - sizes)[block] + rank * (end - first)[block] + step
        )


class MonotonicLayer(nn.Module):
    def __init__(
        self, dim: int, heads: int, feed_forward: int, dropout: float, strict: bool
    ) -> None:
        super().__init__()
        self.heads, self.strict = heads, strict  # strict: a step does not attend to itself
        self.key, self.value, self.output = (
            nn.Linear(dim, dim) for _ in range(3)
        )  # keys are queries too
        self.decay = nn.Parameter(torch.linspace(-2, 0.5, heads).view(heads, 1, 1))
        self.norm, self.dropout = nn.LayerNorm(dim), nn.Dropout(dropout)
        self.feed_forward = None
        if feed_forward:
            self.feed_forward = nn.Sequential(
                nn.Linear(dim, feed_forward), nn.ReLU(), nn.Linear(feed_forward, dim)
            )
            self.last_norm = nn.LayerNorm(dim)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The queries are those of the last steps. Equations as in Tsutsumi et al."""
        steps = torch.arange(keys.shape[2], device=keys.device)
        behind = steps[-queries.shape[2] :, None] - steps
        mask = torch.where(behind >= int(self.strict), 0.0, -1e30)
        scores = (queries * keys.shape[3] ** -0.5) @ keys.mT
        with torch.no_grad():  # (13), summed from the end so that small shares stay accurate
            later = (scores + mask).softmax(-1).flip(-1).cumsum_(-1).flip(-1)[..., 1:]
            distance = pad(later, (0, 1)).mul_(behind.clamp(min=0)).sqrt_()
        fading = (distance * -softplus(self.decay)).exp()
        read = torch.addcmul(mask, scores, fading).softmax(-1) @ values  # (11, 12)
        return read * (behind[:, :1] > 0) if self.strict else read

    def forward(self, x: Tensor, y: Tensor, windows: Windows) -> Tensor:
        keys, values = (
            embedding(windows.grid, rows)
            .unflatten(2, (self.heads, -1))
            .transpose(1, 2)
            .contiguous()
            for rows in (self.key(x), self.value(y))
        )
        reads = [
            self.attend(keys[:count, :, first:end], keys[:count, :, :end], values[:count, :, :end])
            .transpose(1, 2)
            .flatten(2)
            .flatten(0, 1)
            for first, end, count in windows.blocks
        ]
        x = self.norm(x + self.dropout(self.output(embedding(windows.packed, torch.cat(reads)))))
        return (
            x
            if self.feed_forward is None
            else self.last_norm(x + self.dropout(self.feed_forward(x)))
        )


class Akt(Model):
    """With items it has the Rasch embeddings; `items=False` leaves them out."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "window": WINDOW,
        "learning_rate": 0.002,
        "item_decay": 1e-5,
    }

    def __init__(
        self,
        sizes: Sizes,
        dim: int = 64,
        heads: int = 4,
        feed_forward: int = 256,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if dim % heads:
            raise KtfastError(f"akt's dim must be a multiple of heads; got {dim} and {heads}")
        self.skill = id_table(sizes.skills, dim, 0.5)
        self.outcome = id_table(2, dim, 0.5)
        self.item_difficulty = id_table(sizes.items, 1) if sizes.items > 1 else None
        if sizes.items > 1:
            self.skill_variation, self.outcome_variation = (
                id_table(sizes.skills, dim, 0.3),
                id_table(2, dim, 0.3),
            )
            self.shared_variation = id_table(1, dim, 1.0)
        self.knowledge_encoder = MonotonicLayer(dim, heads, feed_forward, dropout, strict=False)
        self.question_encoder = MonotonicLayer(dim, heads, 0, dropout, strict=False)
        self.retriever = MonotonicLayer(dim, heads, feed_forward, dropout, strict=True)
        self.head = nn.Sequential(
            *(nn.Linear(2 * dim, 2 * dim), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(2 * dim, dim), nn.ReLU(), nn.Linear(dim, 1)),
        )

    def initial_state(self) -> State:
        return {"window": self.skill.new_zeros(1, WINDOW, 2 * self.skill.shape[1])}

    def embed(self, batch: Batch) -> Tensor:
        """The question's and the answer's embeddings, side by side."""
        question = batch.by_skills(batch.skill_mean(self.skill))
        answer = embedding(batch.outcomes, self.outcome)
        if self.item_difficulty is not None:
            difficulty = batch.by_item(embedding(batch.items, self.item_difficulty))
            question = question + difficulty * batch.by_skills(
                batch.skill_mean(self.skill_variation) + self.shared_variation
            )
            answer = answer + difficulty * embedding(batch.outcomes, self.outcome_variation)
        return torch.cat([question, question + answer], 1)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        held = batch.positions % WINDOW
        totals = held + batch.lengths
        starts = np.cumsum(totals) - totals
        new = batch.tensor(ranges(starts + held, batch.lengths))
        rows = self.embed(batch)
        if held.any():
            earlier = state["window"][batch.tensor(np.arange(WINDOW) < held[:, None])]
            rows = rows.new_zeros(int(totals.sum()), rows.shape[1]).index_put((new,), rows)
            rows = rows.index_put((batch.tensor(ranges(starts, held)),), earlier)
        windows = Windows(cut(totals, WINDOW)[2], batch)

        questions, answers = rows.chunk(2, 1)
        context = self.question_encoder(questions, questions, windows)
        knowledge = self.retriever(
            context, self.knowledge_encoder(answers, answers, windows), windows
        )
        logits = self.head(torch.cat([knowledge, questions], 1))[new, 0]

        left = totals % WINDOW
        window = rows.new_zeros(state["window"].shape)
        window[batch.tensor(np.arange(WINDOW) < left[:, None])] = rows.detach()[
            batch.tensor(ranges(starts + totals - left, left))
        ]
        return logits, {"window": window}
