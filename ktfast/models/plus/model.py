"""deep-irt-plus: Rasch statistics and practice counts around a one-slot erase/add memory.

What is written depends on the item and on how surprising the outcome was, so a right answer to a
hard item counts for more. The counts hold what is particular to each skill; with them, further
slots add nothing.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, silu

from ktfast import ops
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model, Sizes, State, id_table
from ktfast.models.batch import Batch, to_device
from ktfast.models.plus import rasch
from ktfast.models.plus.context import TRUST, Context
from ktfast.models.settings import Count
from ktfast.ops import checks

FEWEST_ANSWERS, MOST_EMBEDDED = 40, 8192  # which items get an embedding
GAIN = 3.0  # on the usual starting weights, which take several more epochs


class DeepIrtPlus(Model):
    """The switches take parts away, for the ablation."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "batch_size": 16,
        "weight_decay": 3e-6,
        "patience": 2,
    }
    item_decay = 3e-6
    search: ClassVar = {"dim": (32, 64, 96, 128)}
    has_memory = True
    of_skills: Tensor  # [skills, 2] and [items, 2], from rasch.fit
    of_items: Tensor
    places: Tensor  # [items]: each item's row of `item_own`, or 0
    marks: Tensor  # [skills]: numbers so scattered that sets of skills differ in their mean

    def __init__(
        self,
        sizes: Sizes,
        dim: Count = 96,
        statistics: bool = True,
        practice: bool = True,
        repeats: bool = True,
        embeddings: bool = True,
        memory: bool = True,
        rich: bool = True,
    ) -> None:
        super().__init__()
        checks.count("deep-irt-plus", "dim", dim, 1, checks.MAX_SIZE)
        groups = ["statistics", *["practice"] * practice, *["repeats"] * repeats]
        self.context, self.statistics, self.remembers = (
            Context(sizes, groups, rich),
            statistics,
            memory,
        )
        width = len(self.context.columns)
        self.register_buffer("of_skills", torch.zeros(sizes.skills, 2))
        self.register_buffer("of_items", torch.zeros(sizes.items, 2))
        self.register_buffer("places", torch.zeros(sizes.items, dtype=torch.int64))
        self.register_buffer("marks", torch.zeros(sizes.skills, dtype=torch.int64))
        self.register_load_state_dict_post_hook(DeepIrtPlus._copy_to_host)
        self._copy_to_host()

        self.skill_key, self.skill_value = (
            id_table(sizes.skills, dim, 0.1),
            id_table(sizes.skills, 2 * dim, 0.1),
        )
        self.item_own = (
            id_table(min(sizes.items, MOST_EMBEDDED), dim)
            if embeddings and sizes.items > 1
            else None
        )
        self.initial = nn.Parameter(torch.zeros(1, dim))
        self.from_context, self.from_answer = (
            nn.Linear(width, dim),
            nn.Linear(self.context.after_width, dim),
        )
        self.gates, self.focus = nn.Linear(dim, 2 * dim), nn.Linear(dim, dim)
        self.joint, self.deeper = nn.Linear(2 * dim, 2 * dim), nn.Linear(dim, dim)
        self.output, self.shortcut = nn.Linear(dim, 1), nn.Linear(width, 1, bias=False)
        with torch.no_grad():
            for layer, gain in (
                (self.from_context, GAIN),
                (self.from_answer, GAIN),
                (self.gates, GAIN**0.5),
            ):
                layer.weight *= gain
            self.joint.weight[:dim] *= GAIN**0.5
            self.gates.bias[:dim] += torch.linspace(
                -4, 1.5, dim
            )  # from long memories to short ones
            self.shortcut.weight.copy_(torch.eye(1, width))  # so training starts from the easiness

    def _in_use(self, of_skills: NDArray, of_items: NDArray) -> tuple[NDArray, NDArray]:
        kept = np.array([self.statistics, 1], np.float32)
        return of_skills * kept, of_items * kept

    def _copy_to_host(self, *_: object) -> None:
        self.tables = self._in_use(
            self.of_skills.cpu().numpy()[None], self.of_items.cpu().numpy()[None]
        )
        self.host_places, self.host_marks = self.places.cpu().numpy(), self.marks.cpu().numpy()

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        folded = rasch.fit(data, len(self.of_skills), len(self.of_items))
        for table, saved in zip(folded, (self.of_skills, self.of_items), strict=True):
            old = saved.cpu().numpy()
            kept = table[-1, :, 1] < old[:, 1] / 2  # the saved model knew these ids much better
            table[:, kept] = old[kept]
            saved.copy_(torch.from_numpy(table[-1]))
        self.folded = self._in_use(*folded)
        marks = np.random.default_rng(0).integers(1, 1 << 40, len(self.marks))
        marks[0] = 0  # the unseen skill
        self.marks.copy_(torch.from_numpy(marks))
        if self.item_own is not None:
            counts, used = self.of_items[:, 1] * (self.places == 0), int(self.places.max()) + 1
            room = min(int((counts >= FEWEST_ANSWERS).sum()), len(self.item_own) - used)
            chosen = counts.argsort(descending=True, stable=True)[:room]
            self.places[chosen] = torch.arange(used, used + room, device=self.device)
        self._copy_to_host()

    def initial_state(self) -> State:
        return {"memory": self.initial[None]} | self.context.initial_state()

    def ask(self, key: Tensor, items: NDArray, context: Tensor) -> tuple[Tensor, Tensor]:
        """The key with the item's embedding, as far as the item has data; and the question."""
        places = self.host_places[items]
        if self.item_own is not None and (self.training or places.any()):
            rows = to_device(places, key.device)
            trust = context[:, TRUST, None] * to_device(places[:, None] > 0, key.device)
            key = torch.addcmul(key, trust, embedding(rows, self.item_own))
        return key, key + self.from_context(context)

    def write(self, question: Tensor, value: Tensor, own: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The memory's weights, erase and add."""
        erase, add = self.gates(silu(question + value + self.from_answer(own))).chunk(2, 1)
        erase = erase.sigmoid()
        add = erase * add
        return erase.new_full((erase.shape[0], 1), float(self.remembers)), erase, add + add

    def head(self, reads: Tensor, key: Tensor, question: Tensor, context: Tensor) -> Tensor:
        """`[L, 1]`"""
        focused = torch.addcmul(reads, reads, self.focus(key))
        hidden, gate = self.joint(torch.cat([focused, question], 1)).chunk(2, 1)
        hidden = silu(hidden) * gate
        return self.output(hidden + silu(self.deeper(hidden))) + self.shortcut(context)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        folds, tables = np.zeros_like(batch.rows), self.tables
        if self.training:  # the statistics leave out the answer's own student
            folds, tables = rasch.fold_of(batch.data, batch.rows), self.folded
        answers = self.context.tally.answers(batch)
        measures = [*map(batch.measure, self.context.measures)]
        before, own, after = self.context(
            answers, batch.item, folds, tables, self.host_marks, measures, state
        )
        context = batch.tensor(before)
        key, question = self.ask(batch.per_skills(self.skill_key), batch.item, context)
        reads, after["memory"] = ops.memory_scan_packed(
            *self.write(question, batch.per_outcome(self.skill_value), batch.tensor(own)),
            state["memory"],
            batch.counts,
        )
        return self.head(reads, key, question, context)[:, 0], after

    def difficulty(self, questions: Batch) -> Tensor:
        of_skills = questions.per_skills(self.of_skills)
        of_items = questions.per_item(self.of_items)
        return -(of_skills + of_items)[:, 0] * self.statistics

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        return {"memory": state["memory"][:, 0]}
