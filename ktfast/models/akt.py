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
    """Deals packed rows into blocks `[windows still going, BLOCK steps]`, and packs them again."""

    def __init__(self, lengths: NDArray, batch: Batch) -> None:
        order = np.argsort(-lengths, kind="stable")
        steps, ends = np.arange(lengths.max()), np.cumsum(lengths)
        grid = (ends - lengths)[order, None] + steps
        real = steps < lengths[order, None]
        parts = [np.s_[: real[:, first].sum(), first : first + BLOCK] for first in steps[::BLOCK]]
        rows, real = (
            np.concatenate([each[part].ravel() for part in parts]) for each in (grid, real)
        )
        self.shapes = [grid[part].shape for part in parts]
        self.rows = batch.tensor(rows * real)
        self.places = batch.tensor(np.flatnonzero(real)[np.argsort(rows[real])])

    def deal(self, packed: Tensor, heads: int) -> list[Tensor]:
        """Each block is `[windows, heads, steps, width]`."""
        blocks = embedding(self.rows, packed).split([count * steps for count, steps in self.shapes])
        return [
            block.view(*shape, heads, -1).transpose(1, 2)
            for block, shape in zip(blocks, self.shapes, strict=True)
        ]

    def pack(self, blocks: list[Tensor]) -> Tensor:
        return embedding(
            self.places,
            torch.cat([block.transpose(1, 2).flatten(2).flatten(0, 1) for block in blocks]),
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
        # Fading pulls scores to zero, so it favours recent steps only once scores are positive.
        nn.init.xavier_normal_(self.key.weight)
        nn.init.normal_(self.key.bias, std=1.0)
        self.norm, self.dropout = nn.LayerNorm(dim), nn.Dropout(dropout)
        self.feed_forward = None
        if feed_forward:
            self.feed_forward = nn.Sequential(
                nn.Linear(dim, feed_forward), nn.ReLU(inplace=True), nn.Linear(feed_forward, dim)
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
        reads: list[Tensor] = []
        seen: list[Tensor] = []  # the keys and the values so far
        for blocks in zip(
            windows.deal(self.key(x), self.heads),
            windows.deal(self.value(y), self.heads),
            strict=True,
        ):
            count = len(blocks[0])
            seen = (
                [torch.cat([old[:count], new], 2) for old, new in zip(seen, blocks, strict=True)]
                if seen
                else [*blocks]
            )
            reads.append(self.attend(blocks[0], *seen))
        x = self.norm(x + self.dropout(self.output(windows.pack(reads))))
        return (
            x
            if self.feed_forward is None
            else self.last_norm(x + self.dropout(self.feed_forward(x)))
        )


class Akt(Model):
    """With items it has the Rasch embeddings; `items=False` leaves them out."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "window": WINDOW,
        "learning_rate": 0.003,
        "batch_size": 12,
        "item_decay": 2e-4,
    }
    search: ClassVar = {"dim": (64, 128, 256), "heads": (4, 8), "dropout": (0.05, 0.1, 0.2)}

    def __init__(
        self,
        sizes: Sizes,
        dim: int = 64,
        heads: int = 4,
        feed_forward: int = 256,
        dropout: float = 0.05,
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
            *(nn.Linear(2 * dim, 2 * dim), nn.ReLU(inplace=True), nn.Dropout(dropout)),
            *(nn.Linear(2 * dim, dim), nn.ReLU(inplace=True), nn.Linear(dim, 1)),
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
