"""The equations of deep-irt-plus, written once for PyTorch and for NumPy.

For one answer, x is its context (easiness, practice, history, features), centred and scaled, and y
its evidence (outcome, surprise, measures, after-features); context.py works them out. u is the
item's vector, m the memory, and each capital a linear layer.

    easiness = rasch(skills) + rasch(item) + weight(item's answers) * ridge(u)                (1)
    key      = embedding(skills) + trust(item's answers) * embedding(item) + U u              (2)
    question = key + C x                                                                      (3)
    h, g     = J [m * (1 + F key), question]                                                  (4)
    z        = silu(h) * g
    logit    = O (z + silu(D z)) + S x                                                        (5)
    e, a     = G silu(question + embedding(skills, outcome) + A y)                            (6)
    m        = m + sigmoid(e) * (2 a - m)                                                     (7)

On a tiny log the first term of (5) is bounded, as it would grow wildly beyond what training saw.

Saved models fix the layers' names: U `item_vector`, C `from_context`, F `focus`, J `joint`,
D `deeper`, O `output`, S `shortcut`, A `from_answer` and G `gates`. The items' embeddings are
`item_own`, and `places` has each item's row there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ktfast.arrays import expit

Rows = Any  # a tensor or an array, with a row for each answer
LAYERS = ("from_context", "focus", "joint", "deeper", "output", "shortcut", "from_answer", "gates")


class Maths(NamedTuple):
    sigmoid: Callable[[Rows], Rows]
    silu: Callable[[Rows], Rows]
    beside: Callable[[Rows, Rows], Rows]
    halves: Callable[[Rows], tuple[Rows, ...]]
    look_up: Callable[[Rows, Rows], Rows]


def _silu(x: Rows) -> Rows:
    half = x * np.float32(0.5)
    return half + half * np.tanh(half)


TORCH = Maths(
    torch.sigmoid,
    torch.nn.functional.silu,
    lambda left, right: torch.cat([left, right], 1),
    lambda x: x.chunk(2, 1),
    torch.embedding,
)
NUMPY = Maths(
    expit,
    _silu,
    lambda left, right: np.concatenate((left, right), 1),
    lambda x: (x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :]),
    lambda table, rows: table.take(rows, 0),
)


def key_of(net: Any, of_skills: Rows, places: Rows, trust: Rows, vectors: Rows | None) -> Rows:
    """(2). `net` has the layers, and the `maths` that suits them."""
    key = of_skills
    if net.embeds:
        key = key + trust * net.maths.look_up(net.item_own, places)
    return key if vectors is None else key + vectors @ net.item_vector / vectors.shape[1]


def question_of(net: Any, key: Rows, x: Rows) -> Rows:
    return key + net.from_context(net.drop_inputs(x))  # (3)


def logits_of(net: Any, reads: Rows, key: Rows, question: Rows, x: Rows) -> Rows:
    """`[L, 1]`"""
    maths, reads = net.maths, net.drop_hidden(reads)
    relevant = reads * (net.focus(key) + 1)
    hidden, gate = maths.halves(net.joint(maths.beside(relevant, question)))  # (4)
    hidden = net.drop_hidden(maths.silu(hidden) * gate)
    own = net.output(hidden + maths.silu(net.deeper(hidden)))
    return (own.clip(*net.bounds) if net.bounds else own) + net.shortcut(x)  # (5)


def gates_of(net: Any, question: Rows, of_outcome: Rows, y: Rows) -> tuple[Rows, Rows]:
    """(6), as the erase and add of a memory with one slot."""
    maths = net.maths
    erase, add = maths.halves(net.gates(maths.silu(question + of_outcome + net.from_answer(y))))
    erase = maths.sigmoid(erase)
    return erase, erase * add * 2
