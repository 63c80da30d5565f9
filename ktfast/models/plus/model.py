"""deep-irt-plus: Rasch statistics and practice counts around a one-slot erase/add memory.

What is written depends on the item and on how surprising the outcome was, so a right answer to a
hard item counts for more. The counts hold what is particular to each skill; with them, further
slots add nothing.

For one answer, x is its context (easiness, practice, repeats, features) and y its evidence
(outcome, surprise, measures, after-features); context.py works them out. u is the item's vector,
m the memory, and each capital a linear layer.

    easiness = rasch(skills) + rasch(item) + weight(item's answers) * ridge(u)                (1)
    key      = embedding(skills) + trust(item's answers) * embedding(item) + U u              (2)
    question = key + C x                                                                      (3)
    h, g     = J [m * (1 + F key), question]                                                  (4)
    z        = silu(h) * g
    logit    = O (z + silu(D z)) + S x                                                        (5)
    e, a     = G silu(question + embedding(skills, outcome) + A y)                            (6)
    m        = m + sigmoid(e) * (2 a - m)                                                     (7)

Saved models fix the layers' names: U `item_vector`, C `from_context`, F `focus`, J `joint`,
D `deeper`, O `output`, S `shortcut`, A `from_answer` and G `gates`. The items' embeddings are
`item_own`, and `places` has each item's row there.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, silu

from ktfast import ops
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Model, Sizes, id_table
from ktfast.models.batch import Batch, to_device
from ktfast.models.plus import prior, rasch
from ktfast.models.plus.context import EASINESS, TRUST, Context, Statistics
from ktfast.models.settings import Count
from ktfast.models.state import State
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
    ridge: Tensor  # [item_features], from prior.fit
    ridge_items: Tensor  # [1]: how many items that rests on

    def __init__(
        self,
        sizes: Sizes,
        dim: Count = 96,
        statistics: bool = True,
        practice: bool = True,
        repeats: bool = True,
        history: bool = True,
        embeddings: bool = True,
        memory: bool = True,
        rich: bool = True,
    ) -> None:
        super().__init__()
        checks.count("deep-irt-plus", "dim", dim, 1, checks.MAX_SIZE)
        groups = [
            "statistics",
            *["practice"] * practice,
            *["repeats"] * repeats,
            *["history"] * history,
        ]
        self.context = Context(sizes, groups, rich)
        self.statistics = statistics
        self.remembers = memory
        self.sizes = sizes
        width = len(self.context.names) + sizes.features
        self.register_buffer("of_skills", torch.zeros(sizes.skills, 2))
        self.register_buffer("of_items", torch.zeros(sizes.items, 3))
        self.register_buffer("places", torch.zeros(sizes.items, dtype=torch.int64))
        self.register_buffer("marks", torch.zeros(sizes.skills, dtype=torch.int64))
        if sizes.item_features:
            self.register_buffer("ridge", torch.zeros(sizes.item_features))
            self.register_buffer("ridge_items", torch.zeros(1))
        self.register_load_state_dict_pre_hook(DeepIrtPlus._make_room)
        self.register_load_state_dict_post_hook(DeepIrtPlus._copy_to_host)
        self._copy_to_host()

        self.skill_key = id_table(sizes.skills, dim, 0.1)
        self.skill_value = id_table(sizes.skills, 2 * dim, 0.1)
        # `prepare` adds a row for each item that has enough answers.
        self.item_own = id_table(1, dim) if embeddings and sizes.items > 1 else None
        self.initial = nn.Parameter(torch.zeros(1, dim))
        if sizes.item_features:
            self.item_vector = nn.Parameter(torch.zeros(sizes.item_features, dim))
        self.from_context = nn.Linear(width, dim)
        self.from_answer = nn.Linear(
            len(self.context.evidence_names) + 2 * sizes.after_features, dim
        )
        self.gates = nn.Linear(dim, 2 * dim)
        self.focus = nn.Linear(dim, dim)
        self.joint = nn.Linear(2 * dim, 2 * dim)
        self.deeper = nn.Linear(dim, dim)
        self.output = nn.Linear(dim, 1)
        self.shortcut = nn.Linear(width, 1, bias=False)
        with torch.no_grad():
            for layer, gain in (
                (self.from_context, GAIN),
                (self.from_answer, GAIN),
                (self.gates, GAIN**0.5),
            ):
                layer.weight *= gain
            self.joint.weight[:dim] *= GAIN**0.5
            self.gates.bias[:dim] += torch.linspace(-4, 1.5, dim)  # from long memories to short
            self.shortcut.weight.copy_(torch.eye(1, width))  # so training starts from the easiness

    def _in_use(self, of_skills: NDArray, of_items: NDArray) -> tuple[NDArray, NDArray]:
        if self.statistics:
            return of_skills, of_items
        return of_skills * np.float32([0, 1]), of_items * np.float32([0, 1, 0])

    def _make_room(self, saved: dict[str, Tensor], prefix: str, *_: object) -> None:
        if self.item_own is not None and prefix + "item_own" in saved:
            self._resize_embeddings(len(saved[prefix + "item_own"]))

    def _resize_embeddings(self, rows: int) -> None:
        assert self.item_own is not None
        if rows != len(self.item_own):
            self.item_own.data = pad(self.item_own.data, (0, 0, 0, rows - len(self.item_own)))

    def _copy_to_host(self, *_: object) -> None:
        self.tables = self._in_use(
            self.of_skills.cpu().numpy()[None], self.of_items.cpu().numpy()[None]
        )
        self.embedding_rows = self.places.cpu().numpy()
        self.host_marks = self.marks.cpu().numpy()
        if self.sizes.item_features:
            self.host_ridge = self.ridge.cpu().numpy()[None]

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
            room = min(int((counts >= FEWEST_ANSWERS).sum()), MOST_EMBEDDED - used)
            self._resize_embeddings(used + room)
            chosen = counts.argsort(descending=True, stable=True)[:room]
            self.places[chosen] = torch.arange(used, used + room, device=self.device)
        if self.sizes.item_features:
            self._fit_ridge(data)
        self._copy_to_host()

    def _fit_ridge(self, data: Encoded) -> None:
        self.folded_ridge, items = prior.fit(data, len(self.of_skills))
        if items < float(self.ridge_items) / 2:  # the saved model knew many more
            self.folded_ridge[:] = self.ridge.cpu().numpy()
        else:
            self.ridge.copy_(torch.from_numpy(self.folded_ridge[-1]))
            self.ridge_items.fill_(items)

    def initial_state(self) -> State:
        return {"memory": self.initial[None]} | self.context.initial_state()

    def _statistics(self, batch: Batch) -> Statistics:
        """In training they leave out the answer's student."""
        if self.training:
            folds, tables = rasch.fold_of(batch.data, batch.rows), self.folded
        else:
            folds, tables = np.zeros(len(batch), np.int64), self.tables
        return Statistics(batch.item, folds, *tables, self.host_marks)

    def easiness_from_vectors(self, batch: Batch) -> NDArray:
        """`[L]`: the last term of (1)."""
        _, folds, of_skills, of_items, _ = self._statistics(batch)
        ids, table = batch.item, of_items
        if batch.coding.skill_rows is not None:  # the items stand in for skills
            ids, table = batch.skills.members, of_skills
        counts = table[folds, ids, 1] * (ids > 0)
        ridge = self.folded_ridge if self.training else self.host_ridge
        predicted = np.einsum("ld,ld->l", batch.vector_array, ridge[folds])
        return prior.weight(counts) * predicted * self.statistics

    def _with_features(self, batch: Batch, context: NDArray) -> Tensor:
        """The context x, with what the user's own columns and items' vectors add."""
        if self.sizes.item_features:
            context[:, EASINESS] += self.easiness_from_vectors(batch)[:, None]
        if self.sizes.features:
            context = np.hstack([context, batch.feature_array(before=True)])
        return batch.tensor(context)

    def describe(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """The context x, the evidence y, and the records' new state."""
        context, evidence, after = self.context.walk(batch, self._statistics(batch), state)
        if self.sizes.after_features:
            told = batch.feature_array(before=False)
            signed = told * (2 * batch.correct[:, None] - 1)
            evidence = np.hstack([evidence, told, signed], dtype=np.float32)
        return self._with_features(batch, context), batch.tensor(evidence), after

    def key(self, batch: Batch, context: Tensor) -> Tensor:
        """(2)"""
        key = batch.per_skills(self.skill_key)
        rows = self.embedding_rows[batch.item]
        if self.item_own is not None and (self.training or rows.any()):
            trust = context[:, TRUST, None] * to_device(rows[:, None] > 0, key.device)
            key = torch.addcmul(key, trust, embedding(to_device(rows, key.device), self.item_own))
        if width := self.sizes.item_features:
            key = key + batch.item_features @ self.item_vector / width
        return key

    def write(
        self, question: Tensor, value: Tensor, evidence: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(6), as the weights, erase and add of a memory with one slot."""
        erase, add = self.gates(silu(question + value + self.from_answer(evidence))).chunk(2, 1)
        erase = erase.sigmoid()
        add = erase * add
        return erase.new_full((erase.shape[0], 1), float(self.remembers)), erase, add + add

    def head(self, reads: Tensor, key: Tensor, question: Tensor, context: Tensor) -> Tensor:
        """`[L, 1]`"""
        relevant = torch.addcmul(reads, reads, self.focus(key))
        hidden, gate = self.joint(torch.cat([relevant, question], 1)).chunk(2, 1)  # (4)
        hidden = silu(hidden) * gate
        return self.output(hidden + silu(self.deeper(hidden))) + self.shortcut(context)  # (5)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        context, evidence, after = self.describe(batch, state)
        key = self.key(batch, context)
        question = key + self.from_context(context)  # (3)
        writes = self.write(question, batch.per_outcome(self.skill_value), evidence)
        reads, memory = ops.memory_scan_packed(*writes, state["memory"], batch.counts)  # (7)
        after["memory"] = memory
        return self.head(reads, key, question, context)[:, 0], after

    def ask(self, questions: Batch, state: State, askers: NDArray) -> Tensor:
        """A question needs no write, and so no copy of the records."""
        context = self.context.ask(questions, self._statistics(questions), state, askers)
        context = self._with_features(questions, context)
        key = self.key(questions, context)
        reads = embedding(questions.tensor(askers), state["memory"][:, 0]) * self.remembers
        return self.head(reads, key, key + self.from_context(context), context)[:, 0]

    def difficulty(self, questions: Batch) -> Tensor:
        """Minus (1)."""
        of_skills = questions.per_skills(self.of_skills)
        of_items = questions.per_item(self.of_items)
        easiness = (of_skills[:, 0] + of_items[:, 0]) * self.statistics
        if self.sizes.item_features:
            easiness = easiness + questions.tensor(self.easiness_from_vectors(questions))
        return -easiness

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        return {"memory": state["memory"][:, 0]}
