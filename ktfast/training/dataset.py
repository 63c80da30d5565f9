"""A log as a PyTorch Dataset, for people who write their own training loop."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ktfast.arrays import ranges, run_heads
from ktfast.data.read import as_log
from ktfast.data.vocabulary import Vocabulary
from ktfast.errors import warn
from ktfast.inference import devices
from ktfast.inference.trained import Data, sizes_of
from ktfast.models.batch import Batch
from ktfast.models.settings import Whole
from ktfast.training.validation import validated

Tensors = dict[str, Tensor]
_FOR_A_HISTORY = ("student", "position")
_FEATURES = ("features", "after_features", "item_features")
_FOR_EACH_SKILL = ("skills", "skill_weights")


class Dataset(torch.utils.data.Dataset[Tensors]):
    """Students' histories as dicts of tensors, for a `DataLoader` with `padded` or `packed`.

    Skills and items are numbered from 1, and 0 is any that the vocabulary lacks. A history of T
    answers, with at most K skills each, has:

    - `correct`, `item`: `[T]`.
    - `skills`, `skill_weights`: `[T, K]`. An answer's weights are equal and sum to 1, with 0 in the
      places it does not use, so the weighted sum of its skills' embeddings is their mean.
    - `known`: `[T]`, how many of the history's answers came before this one was asked. Predict
      from those alone. It is 0, 1, 2 and so on, but answers submitted together share a value.
    - `answer`: `[T]`, each answer's row in `log.to_frame()`.
    - Each of `sizes.measures`: `[T]`, NaN where unknown. Times are float64 seconds. A measure such
      as `hints` is known only once the answer has been given.
    - `features`, `after_features`, `item_features`: `[T, width]`, as `Batch` has them, where the
      log has any. They are on the training set's scale, and `sizes` has the widths.
    - `student`, a place in `log.students`, and `position`, their answers before this window.

    Args:
        data: A log, or whatever `read_log` reads.
        like: The training set, if this is a validation or test set. The data is then read and
            numbered as that was.
        window: Cuts histories into pieces of at most this many answers, between bundles where it
            can; 0 leaves them whole. By default that of `like`, or else 0.

    Attributes:
        log: The `Log`.
        sizes: The rows that tables of skills and items need, the measures' names, and the
            features' widths.
        vocabulary: Its `skills` and `items` are the names of numbers 1 and up.

    Example:
        >>> from torch.utils.data import DataLoader
        >>> held_out = answers["student"].isin(answers["student"].unique()[:10])
        >>> training = ktfast.Dataset(answers[~held_out], window=20)
        >>> test = ktfast.Dataset(answers[held_out], like=training)
        >>> batch = next(iter(DataLoader(test, batch_size=4, collate_fn=test.padded)))
        >>> batch["correct"].shape, batch["lengths"].tolist()
        (torch.Size([4, 20]), [20, 4, 20, 4])
    """

    def __init__(
        self, data: Data, *, like: "Dataset | None" = None, window: int | None = None
    ) -> None:
        if window is None:
            window = 0 if like is None else like.window
        self.window: int = validated("window", window, Whole)
        if like is None:
            self.log = as_log(data, None)
            self.vocabulary: Vocabulary = Vocabulary.of(self.log, True, "skill")
            self._reading: dict = self.log.reading
        else:
            self.log = as_log(data, like.log.protocol, like._reading)
            self.vocabulary = like.vocabulary
            self._reading = like._reading
        features = [each.name for each in self.vocabulary.coding.features]
        lacking = [name for name in features if name not in self.log.features]
        for role in self.vocabulary.lacking(self.log) + lacking:
            warn(f"the training set has a column for {role}, which this log lacks")
        self.sizes = sizes_of(self.vocabulary)
        self._data = self.vocabulary.encode(self.log)
        together = self.log.together
        self._asked = np.arange(len(self.log)) if together is None else run_heads(~together)
        self._bounds = _window_bounds(self.log.offsets, self._asked, self.window)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> Tensors:
        index = range(len(self))[index]
        start, stop = self._bounds[index : index + 2]
        data, rows = self._data, np.arange(start, stop)
        student = data.offsets.searchsorted(start, "right") - 1
        position = start - data.offsets[student]
        batch = Batch(data, rows[:1], np.array([len(rows)]), np.array([position]), devices.CPU)

        sets = batch.skills
        places = sets.owners, ranges(0 * sets.sizes, sets.sizes)
        skills = np.zeros((len(rows), sets.sizes.max()), np.int64)
        skills[places] = sets.members
        weights = np.zeros(skills.shape, np.float32)
        weights[places] = 1 / sets.sizes[sets.owners]

        history = {
            "student": student,
            "position": position,
            "answer": rows,
            "known": (self._asked[rows] - start).clip(0),
            "correct": batch.correct,
            "item": batch.item.astype(np.int64),
            "skills": skills,
            "skill_weights": weights,
        }
        history |= {name: batch.measure(name) for name in self.sizes.measures}
        history |= {name: getattr(batch, name) for name in _FEATURES if getattr(self.sizes, name)}
        return {name: torch.as_tensor(each) for name, each in history.items()}

    @staticmethod
    def padded(histories: Sequence[Tensors]) -> Tensors:
        """A `collate_fn` that lays B histories side by side, with zeros after the shorter ones.

        Args:
            histories: Entries of a `Dataset`.

        Returns:
            Their tensors as `[B, T, ...]`, with `lengths [B]`, and `mask [B, T]`, which is true
            where there is an answer.

        Example:
            >>> dataset = ktfast.Dataset(answers)
            >>> dataset.padded([dataset[0], dataset[1]])["item"].shape
            torch.Size([2, 24])
        """
        batch, columns = _gathered(histories)
        batch |= {name: pad_sequence(each, batch_first=True) for name, each in columns.items()}
        return batch | {"mask": torch.arange(batch["correct"].shape[1]) < batch["lengths"][:, None]}

    @staticmethod
    def packed(histories: Sequence[Tensors]) -> Tensors:
        """A `collate_fn` that lays B histories end to end, as the layers of `ktfast.nn` take them.

        Args:
            histories: Entries of a `Dataset`.

        Returns:
            Their tensors as `[L, ...]` for L answers in all, with `lengths [B]`.

        Example:
            >>> dataset = ktfast.Dataset(answers)
            >>> dataset.packed([dataset[0], dataset[1]])["item"].shape
            torch.Size([48])
        """
        batch, columns = _gathered(histories)
        return batch | {name: torch.cat(each) for name, each in columns.items()}


def _gathered(histories: Sequence[Tensors]) -> tuple[Tensors, dict[str, list[Tensor]]]:
    """The tensors with an entry for each history; and the others, as lists that can be joined."""
    columns = {name: [each[name] for each in histories] for name in histories[0]}
    batch = {name: torch.stack(columns.pop(name)) for name in _FOR_A_HISTORY}
    batch["lengths"] = torch.tensor([len(each) for each in columns["correct"]])
    width = max(each.shape[1] for each in columns["skills"])
    for name in _FOR_EACH_SKILL:
        columns[name] = [pad(each, (0, width - each.shape[1])) for each in columns[name]]
    return batch, columns


def _window_bounds(offsets: NDArray, asked: NDArray, window: int) -> NDArray:
    """Each window's first row, and then the end. `asked` is the first row of each row's bundle."""
    bounds = [offsets]
    starts, ends = offsets[:-1], offsets[1:]
    while window and (long := ends - starts > window).any():
        starts, ends = starts[long], ends[long]
        opening = asked[starts + window]
        starts = np.where(opening > starts, opening, starts + window)
        bounds.append(starts)
    return np.sort(np.concatenate(bounds))
