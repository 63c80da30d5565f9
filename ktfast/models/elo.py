"""The Elo rating system, with the uncertainty function and the skills' ratings of Pelánek (2016).

An answer is a match between a student and a question. Each rating in it moves by the surprise,
times a / (1 + b n) after n matches. Questions are rated in one pass over the training students,
and then stay fixed, so that no student's answers change another's predictions.
"""

import math
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktfast.data.vocabulary import Encoded
from ktfast.models.base import Sizes, id_table
from ktfast.models.batch import Batch
from ktfast.models.host import HostModel
from ktfast.models.practice import Practice, opens_bundle, whole_histories
from ktfast.models.settings import Amount
from ktfast.models.state import State


def _chance(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


class _Side:
    """One side of each answer: the sum of its `own [L, K]` ratings and its `skills' [E]` mean.

    Both number the rows of `table`, which holds ratings and their counts, and changes in place.
    """

    def __init__(
        self, model: "Elo", table: NDArray, own: NDArray, skills: NDArray, practice: Practice
    ) -> None:
        self.a, self.b = model.gain, model.settling
        self.table: Any = table.data  # quicker than NumPy for one number at a time
        self.members = [[(each, 1.0) for each in ids] for ids in own.tolist()]
        pairs = practice.row.tolist(), skills.tolist(), practice.share.tolist()
        for row, skill, share in zip(*pairs, strict=True):
            self.members[row].append((skill, share))

    def rating(self, row: int) -> float:
        return sum([share * self.table[each, 0] for each, share in self.members[row]])

    def move(self, row: int, surprise: float) -> None:
        for each, _ in self.members[row]:
            self.table[each, 0] += self.a / (1 + self.b * self.table[each, 1]) * surprise
            self.table[each, 1] += 1


class Elo(HostModel):
    """Ability is an overall rating plus the skill's. So is difficulty, plus the item's.

    `gain` is a, and `settling` is b.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"epochs": 0}
    search: ClassVar = {"gain": (0.2, 0.4, 0.6, 1.0), "settling": (0.01, 0.05, 0.1, 0.3)}
    skill_matches: Tensor
    item_matches: Tensor
    shared_matches: Tensor

    def __init__(self, sizes: Sizes, gain: Amount = 0.4, settling: Amount = 0.05) -> None:
        super().__init__()
        self.gain, self.settling = gain, settling
        self.shared = nn.Parameter(torch.zeros(1, 1))
        self.skill = id_table(sizes.skills, 1)
        self.item_own = id_table(sizes.items, 1)  # without items, a second shared rating
        for name, count in ("shared", 1), ("skill", sizes.skills), ("item", sizes.items):
            self.register_buffer(f"{name}_matches", torch.zeros(count, 1))

    def initial_state(self) -> State:
        """A rating and its count: overall, and in a ledger for each skill."""
        return {"overall": torch.from_numpy(np.zeros((1, 2))), "ratings": [b""]}

    def _students(self, practice: Practice, state: State) -> tuple[_Side, NDArray]:
        """Their side, and its table: a row for each student, and then one for each run."""
        on_skills = practice.recalled(state["ratings"], [0.0, 0.0])[practice.first]
        table = np.vstack([state["overall"].numpy(), on_skills])
        runs = len(state["overall"]) - 1 + practice.first.cumsum()
        return _Side(self, table, practice.batch.owner[:, None], runs, practice), table

    def prepare(self, data: Encoded, window: int, seed: int, fresh: bool) -> None:
        values = [each.detach() for each in (self.shared, self.skill, self.item_own)]
        counts = [self.shared_matches, self.skill_matches, self.item_matches]
        table = torch.cat([torch.cat(values), torch.cat(counts)], 1).cpu().double().numpy()
        starts, lengths = data.histories(window)
        order = np.random.default_rng(seed).permutation(len(starts))
        for batch in whole_histories(data, starts[order], lengths[order], self.device):
            self._rate_questions(Practice(batch), table)
        parts = torch.from_numpy(table).float().split([*map(len, values)])
        for value, count, part in zip(values, counts, parts, strict=True):
            value.copy_(part[:, :1])
            count.copy_(part[:, 1:])

    def _rate_questions(self, practice: Practice, table: NDArray) -> None:
        """A question plays against the student as they stood before its bundle."""
        batch = practice.batch
        students, _ = self._students(practice, self.new_students(len(batch.lengths)))
        own = np.column_stack([np.zeros_like(batch.item), 1 + len(self.skill) + batch.item])
        questions = _Side(self, table, own, 1 + practice.skill, practice)
        correct = batch.correct.tolist()
        for first, stop in pairwise([*np.flatnonzero(opens_bundle(batch)).tolist(), len(batch)]):
            abilities = [students.rating(row) for row in range(first, stop)]
            for row, ability in enumerate(abilities, first):
                difficulty = questions.rating(row)
                questions.move(row, _chance(ability - difficulty) - correct[row])
                students.move(row, correct[row] - _chance(students.rating(row) - difficulty))

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        difficulties = self.shared + batch.per_skills(self.skill) + batch.per_item(self.item_own)
        practice = Practice(batch)
        students, table = self._students(practice, state)
        abilities = np.empty(len(batch))
        correct = batch.correct.tolist()
        for row, difficulty in enumerate(difficulties[:, 0].tolist()):
            abilities[row] = ability = students.rating(row)
            students.move(row, correct[row] - _chance(ability - difficulty))
        overall, on_skills = np.split(table, [len(batch.lengths)])
        after = {
            "overall": torch.from_numpy(overall),
            "ratings": practice.stored(state["ratings"], on_skills),
        }
        return batch.tensor(abilities) - difficulties[:, 0], after
