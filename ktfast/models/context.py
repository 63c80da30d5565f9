"""What deep-irt-plus knows about each answer without learning: its features, on the host."""

import numpy as np
import torch
from numpy.typing import NDArray

from ktfast.models.base import Sizes, State
from ktfast.models.batch import Batch
from ktfast.models.practice import UNTIMED_GAP, Practice, Tally, previous
from ktfast.models.rasch import expit

HALF_TRUST = 30  # an item with this many training answers counts half
WIDTHS = {"statistics": 4, "practice": 12, "repeats": 5}


class Context:
    def __init__(self, sizes: Sizes, rich: bool) -> None:
        self.tally, self.has_items = Tally(sizes, extra=2), sizes.items > 1
        self.measures = [name for name in sizes.measures if rich and name != "time"]
        self.after_width = 4 + 2 * len(self.measures)

    def initial_state(self) -> State:
        """`surprise` sums outcome minus expectation, and its variance. `last` is the latest
        question, its outcome, and how many times running it had come before."""
        zeros = {"surprise": np.zeros((1, 2)), "last": np.zeros((1, 3))}
        return self.tally.initial_state() | {
            name: torch.from_numpy(each) for name, each in zeros.items()
        }

    def __call__(
        self, practice: Practice, state: State, of_skills: NDArray, of_items: NDArray
    ) -> tuple[dict[str, NDArray], NDArray, State]:
        """Features from before each answer, by group; those of the answer itself; and the state.

        `of_skills [E, 2]` and `of_items [L, 2]` are easiness and count, as `rasch.fit` gives them.
        """
        batch = practice.batch
        correct, ends = batch.correct, np.cumsum(batch.lengths)
        skill_easiness, skill = practice.mean(np.column_stack([of_skills[:, 0], practice.skill])).T
        easiness, trust = (
            skill_easiness + of_items[:, 0],
            of_items[:, 1] / (of_items[:, 1] + HALF_TRUST),
        )
        expected = expit(easiness)
        surprise = np.column_stack([correct - expected, expected * (1 - expected)])
        overall = np.cumsum(surprise, 0) - surprise
        overall += (state["surprise"].numpy() - overall[ends - batch.lengths])[batch.owner]

        past, after = self.tally(practice, state, surprise)
        counts, gap = past.outcomes, past.since_skill
        never = np.isnan(gap)
        gap = np.fmax(gap, 0)
        on_skill = [
            np.log1p(counts) / 2,
            1 / (1 + counts),
            (counts[:, 1] - counts[:, 0]) / (counts.sum(1) + 2),
            never,
            np.log1p(gap) / 6,
            ~never / (1 + gap / (UNTIMED_GAP if self.tally.timed else 1)),
            past.extra[:, 0] / (past.extra[:, 1] + 1),  # a one-step Rasch ability on the skill
        ]
        repeats, last = _repeats(
            batch, batch.item if self.has_items else skill, state["last"].numpy()
        )
        before = {
            "statistics": np.column_stack(
                [easiness, of_items[:, 0], trust, np.log1p(of_items[:, 1]) / 5]
            ),
            "practice": np.column_stack(
                [
                    practice.mean(np.column_stack(on_skill)),
                    overall[:, 0] / (overall[:, 1] + 1.5),
                    np.log1p(np.fmax(past.since_answer, 0)) / 6,
                    (1 + batch.positions[batch.owner] + batch.step) ** -0.5,
                ]
            ),
            "repeats": repeats,
        }
        sign = 2 * correct - 1
        measures = [np.log1p(np.fmax(batch.measure(name), 0)) / 2 for name in self.measures]
        own = [sign, 2 * surprise[:, 0], sign * repeats[:, 0], sign * trust]
        own += [each * side for each in measures for side in (correct, 1 - correct)]
        after |= {
            "surprise": torch.from_numpy((overall + surprise)[ends - 1]),
            "last": torch.from_numpy(last),
        }
        return before, np.column_stack(own), after


def _repeats(batch: Batch, question: NDArray, carried: NDArray) -> tuple[NDArray, NDArray]:
    """Whether, and how often, the question has just been tried. Unseen ones are never alike."""
    own = np.column_stack([question, batch.correct, np.zeros(len(batch))])
    earlier, last = previous(batch, own, carried)
    same, index = (earlier[:, 0] == question) & (question > 0), np.arange(len(batch))
    start = np.maximum.accumulate(index * (~same | (batch.step == 0)))
    run = index - start + same[start] * (earlier[start, 2] + 1)
    last[:, 2] = run[np.cumsum(batch.lengths) - 1]
    return np.column_stack(
        [same, same * earlier[:, 1], np.log1p(run), run == 1, earlier[:, 1]]
    ), last
