"""Training jobs that several benchmarks time."""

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


def trainer_for(folds, protocol, model, device, **settings):
    log = ktfast.read_log(folds, protocol)
    training, validation, _ = map(log.take, splits.rotate(splits.folds(log, 0), 1))
    chosen = resolve(model, protocol, True, settings)
    vocabulary = Vocabulary.of(training, chosen.items, chosen.address)
    return Trainer(
        build_model(chosen, vocabulary).to(device),
        chosen,
        vocabulary.encode(training),
        vocabulary.encode(validation),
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
