"""Training jobs that several benchmarks time."""

import numpy as np
import pytest
import torch
from summary import OURS
from torch.nn.functional import binary_cross_entropy

import ktfast
from ktfast.data import splits
from ktfast.data.vocabulary import Vocabulary
from ktfast.inference.trained import build_model
from ktfast.ops.verify import relative_error
from ktfast.training.settings import resolve
from ktfast.training.trainer import Trainer

SKILLS, STEPS = 111, 200


def trainer_for(folds, protocol, model, device, students=None, **settings):
    """On run 1's training students, or on that many of them."""
    log = ktfast.read_log(folds, protocol)
    training, validation, _ = map(log.take, splits.rotate(splits.folds(log, 0), 1))
    if students:
        drawn = np.random.default_rng(0).choice(len(training.students), students, replace=False)
        training = training.take(np.sort(drawn))
    chosen = resolve(model, protocol, True, settings)
    vocabulary = Vocabulary.of(training, chosen.items, chosen.address)
    return Trainer(
        build_model(chosen, vocabulary).to(device),
        chosen,
        vocabulary.encode(training),
        vocabulary.encode(validation),
    )


def padded_batches(data, size, device):
    """As pyKT takes answers: one skill each, items, outcomes and a mask, all `[size, STEPS]`."""
    starts, lengths = data.histories(STEPS)
    mask = np.arange(STEPS) < lengths[:, None]
    rows = (starts[:, None] + np.arange(STEPS)) * mask
    skills = data.skill_sets.members[data.skill_sets.starts[data.skill_set[rows]]]
    padded = skills, data.item[rows].astype(np.int64), data.correct[rows].astype(np.int64), mask
    return list(
        zip(*(torch.from_numpy(each).to(device).split(size) for each in padded), strict=True)
    )


def pykt_step(who, device):
    """pyKT's own step at its default sizes, on its class or ours, once they are seen to agree."""
    theirs = pytest.importorskip("pykt.models.dkvmn").DKVMN(SKILLS, 200, 50).to(device).eval()
    ours = ktfast.pykt.DKVMN(SKILLS, 200, 50).to(device).eval()
    ours.load_state_dict(theirs.state_dict())
    q = torch.randint(SKILLS, (4, STEPS), device=device)
    assert relative_error(ours(q, q % 2), theirs(q, q % 2)) < 1e-5
    model = (ours if who == OURS else theirs).train()
    optimizer = torch.optim.Adam(model.parameters())

    def step(q, r, mask):
        optimizer.zero_grad()
        binary_cross_entropy(
            model(q, r).masked_select(mask), r.masked_select(mask).float()
        ).backward()
        optimizer.step()

    return step
