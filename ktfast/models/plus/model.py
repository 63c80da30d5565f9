"""deep-irt-plus: a student's records and Rasch statistics around a one-slot erase/add memory.

What is written depends on the item and on how surprising the outcome was, so a right answer to a
hard item counts for more. The records hold what is particular to each skill and item; with them,
further slots add nothing. network.py has the equations.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from ktfast import ops
from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.plus import logistic, network, training_set
from ktfast.models.plus.context import EASINESS, TRUST, Context
from ktfast.models.plus.online import Online
from ktfast.models.plus.questions import REGRESSED, KnownQuestions
from ktfast.models.plus.standing import Standing
from ktfast.models.settings import Count, Share
from ktfast.models.state import State
from ktfast.ops import checks
from ktfast.ops.dense import Linear
from ktfast.ops.dropout import Dropout

FEWEST_ANSWERS, MOST_EMBEDDED = 40, 8192  # which items get an embedding
GAIN = 1.5  # on the usual starting weights, which take several more epochs
SPREAD, LEAST_SPREAD = 0.4, 0.02  # of a column of the context: after scaling, and added before
START_PENALTY = 400.0  # of the regression that the shortcut starts as
SMALL_LOG = 100_000  # answers; on a larger one dropout only slows training
TINY_LOG, RATINGS = 5000, ("overall_steady_rating", "skill_steady_rating")
FOR_MASTERY = 300_000  # about how many answers it is fitted on
ITEM_GAIN = 2.0  # on their embeddings, which few steps reach


class DeepIrtPlus(KnownQuestions):
    """The switches take parts away, for the ablation."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "batch_size": 12,
        "learning_rate": 0.0045,
        "weight_decay": 3e-6,
        "patience": 2,
    }
    item_decay = 3e-5
    search: ClassVar = {"dim": (32, 64, 96, 128), "dropout": (0.0, 0.2, 0.35, 0.5)}
    has_memory = True
    maths = network.TORCH
    places: Tensor  # [items]: each item's row of `item_own`, or 0
    scaling: Tensor  # [2, width]: each column's mean, and its factor
    reach: Tensor  # [2]: the least and the most that the network may add to the shortcut

    def __init__(
        self,
        sizes: Sizes,
        dim: Count = 64,
        dropout: Share = 0.35,
        statistics: bool = True,
        practice: bool = True,
        repeats: bool = True,
        history: bool = True,
        embeddings: bool = True,
        memory: bool = True,
        rich: bool = True,
    ) -> None:
        wanted = {"statistics": True, "practice": practice, "repeats": repeats, "history": history}
        context = Context(sizes, [name for name in wanted if wanted[name]], rich)
        super().__init__(sizes, context, statistics)
        checks.count("deep-irt-plus", "dim", dim, 1, checks.MAX_SIZE)
        self.remembers, self.dropout = memory, dropout
        width = len(context.names) + sizes.features
        self.register_buffer("places", torch.zeros(sizes.items, dtype=torch.int64))
        self.register_buffer("scaling", torch.tensor([[0.0], [1.0]]).repeat(1, width))
        self.register_buffer("reach", torch.tensor([-torch.inf, torch.inf]))
        self.register_load_state_dict_pre_hook(DeepIrtPlus._make_room)
        self.register_load_state_dict_post_hook(DeepIrtPlus.copy_to_host)
        self.copy_to_host()
        self.standing = Standing(sizes)

        self.skill_key = id_table(sizes.skills, dim, 0.1)
        self.skill_value = id_table(sizes.skills, 2 * dim, 0.1)
        # `prepare` adds a row for each item that has enough answers.
        self.embeds = embeddings and sizes.items > 1
        if self.embeds:
            self.item_own = id_table(1, dim)
        self.initial = nn.Parameter(torch.zeros(1, dim))
        if sizes.item_features:
            self.item_vector = nn.Parameter(torch.zeros(sizes.item_features, dim))
        self.from_context = Linear(width, dim)
        self.from_answer = Linear(len(context.evidence_names) + 2 * sizes.after_features, dim)
        self.gates = Linear(dim, 2 * dim)
        self.focus = Linear(dim, dim)
        self.joint = Linear(2 * dim, 2 * dim)
        self.deeper = Linear(dim, dim)
        self.output = Linear(dim, 1)
        self.shortcut = Linear(width, 1, bias=False)
        self.drop_inputs, self.drop_hidden = Dropout(0), Dropout(0)
        with torch.no_grad():
            self.from_context.weight *= GAIN
            self.from_answer.weight *= GAIN
            self.gates.weight *= GAIN**0.5
            self.joint.weight[:dim] *= GAIN**0.5
            self.gates.bias[:dim] += torch.linspace(-4, 1.5, dim)  # from long memories to short
            self.output.weight.zero_()  # so training starts from the shortcut alone

    def _make_room(self, saved: dict[str, Tensor], prefix: str, *_: object) -> None:
        if self.embeds and prefix + "item_own" in saved:
            self._resize_embeddings(len(saved[prefix + "item_own"]))

    def _resize_embeddings(self, rows: int) -> None:
        if rows != len(self.item_own):
            self.item_own.data = pad(self.item_own.data, (0, 0, 0, rows - len(self.item_own)))

    def copy_to_host(self, *_: object) -> None:
        super().copy_to_host()
        self.embedding_rows = self.places.cpu().numpy()
        self.bounds = self.reach.tolist() if self.reach.isfinite().all() else None
        self.item_gains = np.float32(ITEM_GAIN) * (self.embedding_rows[:, None] > 0)
        self.host_mean, self.host_factor = self.scaling.cpu().numpy()[:, None]

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        self.fit_statistics(data, window, seed)
        if self.embeds:
            counts, used = self.of_items[:, 1] * (self.places == 0), int(self.places.max()) + 1
            room = min(int((counts >= FEWEST_ANSWERS).sum()), MOST_EMBEDDED - used)
            self._resize_embeddings(used + room)
            chosen = counts.argsort(descending=True, stable=True)[:room]
            self.places[chosen] = torch.arange(used, used + room, device=self.device)
        if fresh:
            self._start_as_regression(data, window, seed)
        self._fit_standing(data, window, seed)
        answers = len(data.correct)
        if answers >= TINY_LOG:
            self.reach.copy_(torch.tensor([-torch.inf, torch.inf]))
        elif fresh or self.bounds:
            self.reach.copy_(
                self.output.bias.detach().cpu() + torch.tensor([-1, 1]) * answers / 1000
            )
        self.drop_hidden.p = self.dropout * (answers < SMALL_LOG)
        self.drop_inputs.p = self.drop_hidden.p / 3
        self.copy_to_host()

    def _start_as_regression(self, data: Encoded, window: int, seed: int) -> None:
        """Sets the context's scaling, and fits the shortcut."""
        contexts, outcomes = [], []
        for batch in training_set.sample(data, window, seed, REGRESSED):
            context, correct = self.out_of_fold(self.context, batch)
            contexts.append(self._with_features(batch, context, True))
            outcomes.append(correct)
        context = np.vstack(contexts)
        mean, factor = context.mean(0), SPREAD / (context.std(0) + LEAST_SPREAD)
        # It starts as the easiness, plus the ratings if there are too few answers to weigh them.
        start = np.zeros(len(mean))
        start[np.flatnonzero(np.isin(self.context.names, RATINGS))] = max(
            1 - len(context) / TINY_LOG, 0
        )
        start[0] = 1
        start = np.append(start / factor, start @ mean)
        inputs = logistic.with_ones((context - mean) * factor)
        weights = logistic.fit(inputs, np.concatenate(outcomes), start, START_PENALTY)
        self.scaling.copy_(torch.from_numpy(np.stack([mean, factor])))
        self.shortcut.weight.detach().copy_(torch.from_numpy(weights[:-1]))
        self.output.bias.detach().fill_(float(weights[-1]))

    def _fit_standing(self, data: Encoded, window: int, seed: int) -> None:
        parts = []
        for batch in training_set.sample(data, window, seed, FOR_MASTERY):
            members, starts, sizes = batch.skills
            only_skill = members[starts] * (sizes == 1)
            parts.append((*self.out_of_fold(self.standing.context, batch), only_skill))
        self.standing.fit(*map(np.concatenate, zip(*parts, strict=True)))

    def initial_state(self) -> State:
        return {"memory": self.initial[None]} | self.context.initial_state()

    def _with_features(self, batch: Batch, context: NDArray, training: bool) -> NDArray:
        """With what the user's own columns and items' vectors add."""
        if self.sizes.item_features:
            context[:, EASINESS] += self.easiness_from_vectors(batch, training)[:, None]
        if self.sizes.features:
            context = np.hstack([context, batch.feature_array(before=True)])
        return context

    def inputs(self, batch: Batch, context: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """x, which overwrites `context`; each item's row of `item_own`; and that row's weight."""
        trust = context[:, TRUST, None] * self.item_gains.take(batch.item, 0)
        context = self._with_features(batch, context, self.training)
        context -= self.host_mean
        context *= self.host_factor
        return context, self.embedding_rows.take(batch.item), trust

    def _question(self, batch: Batch, context: NDArray, *others: NDArray) -> tuple[Tensor, ...]:
        """The key, the question and x; and `others`, which share their transfer."""
        x, places, trust, *sent = batch.tensors(*self.inputs(batch, context), *others)
        vectors = batch.item_features if self.sizes.item_features else None
        key = network.key_of(self, batch.per_skills(self.skill_key), places, trust, vectors)
        return key, network.question_of(self, key, x), x, *sent

    def context_of(self, questions: Batch, state: State, askers: NDArray) -> NDArray:
        statistics = self.statistics_of(questions, self.training)
        return self.context.ask(questions, statistics, state, askers)

    def describe(self, batch: Batch, state: State) -> tuple[NDArray, NDArray, State]:
        """The context and the evidence y, and the records' new state."""
        statistics = self.statistics_of(batch, self.training)
        context, evidence, after = self.context.walk(batch, statistics, state)
        if self.sizes.after_features:
            told = batch.feature_array(before=False)
            signed = told * (2 * batch.correct[:, None] - 1)
            evidence = np.hstack([evidence, told, signed], dtype=np.float32)
        return context, evidence, after

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        context, evidence, after = self.describe(batch, state)
        one_slot = np.ones((len(batch), 1), np.float32)
        key, question, x, y, weights = self._question(batch, context, evidence, one_slot)
        if self.remembers:
            erase, add = network.gates_of(self, question, batch.per_outcome(self.skill_value), y)
            reads, after["memory"] = ops.memory_scan_packed(  # (7)
                weights, erase, add, state["memory"], batch.counts
            )
        else:
            reads, after["memory"] = torch.zeros_like(key), state["memory"]
        return network.logits_of(self, reads, key, question, x).view(-1), after

    def ask(self, questions: Batch, state: State, askers: NDArray) -> Tensor:
        """A question needs no write, and so no copy of the records."""
        context = self.context_of(questions, state, askers)
        key, question, x, whose = self._question(questions, context, askers)
        reads = torch.embedding(state["memory"].squeeze(1), whose)
        reads = reads if self.remembers else 0 * reads
        return network.logits_of(self, reads, key, question, x).view(-1)

    def online(self) -> Online | None:
        return Online(self) if self.remembers and self.device.type == "cpu" else None

    def probe(
        self, state: State, positions: NDArray, skills: NDArray, times: NDArray | None
    ) -> Tensor:
        if not self.standing.is_fitted:  # in a model from before format 3
            return super().probe(state, positions, skills, times)
        questions, askers = self.new_items(positions, skills, times)
        return self._standing(questions, state, askers).view(len(positions), len(skills))

    def _standing(self, questions: Batch, state: State, askers: NDArray) -> Tensor:
        return self.standing(questions, self.statistics_of(questions, False), state, askers)

    def difficulty(self, questions: Batch) -> Tensor:
        """Minus (1). For a skill it is minus a new student's mastery, so their ability is 0."""
        of_skills, of_items = (
            questions.per_skills(self.of_skills),
            questions.per_item(self.of_items),
        )
        easiness = (of_skills[:, 0] + of_items[:, 0]) * self.statistics
        if self.standing.is_fitted:
            new = self._standing(questions, self.initial_state(), 0 * questions.owner)
            easiness = easiness.where(questions.tensor(questions.item > 0), new.to(easiness.device))
        if self.sizes.item_features:
            easiness = easiness + questions.tensor(self.easiness_from_vectors(questions, False))
        return -easiness

    def latent(self, batch: Batch, state: State) -> dict[str, Tensor]:
        return {"memory": state["memory"][:, 0]}
