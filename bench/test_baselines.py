"""Epochs of SAKT and simpleKT against pyKT's, at the sizes of pyKT's training scripts.

pyKT's simpleKT is in its repository, and not in its 0.0.38 package: with that, its job is skipped.
"""

import numpy as np
import pytest
import torch
from jobs import STEPS, padded_batches, trainer_for
from summary import OURS
from torch.nn.functional import binary_cross_entropy

STUDENTS, BATCH, DIM = 750, 32, 256  # with fewer students, our trainer narrows its batches
OPTIONS = {
    "sakt": {"heads": 8, "dropout": 0.2},
    "simplekt": {"heads": 4, "blocks": 2, "feed_forward": DIM, "dropout": 0.1},
}


def pykt_sakt(module, skills, items):
    options = OPTIONS["sakt"]
    model = module.SAKT(skills, STEPS, DIM, options["heads"], options["dropout"], num_en=1)
    return model, lambda skill, item, correct: model(skill[:, :-1], correct[:, :-1], skill[:, 1:])


def pykt_simplekt(module, skills, items):
    options = OPTIONS["simplekt"]
    model = module.simpleKT(
        skills,
        items,
        d_model=DIM,
        n_blocks=options["blocks"],
        dropout=options["dropout"],
        d_ff=options["feed_forward"],
        num_attn_heads=options["heads"],
        final_fc_dim=DIM,
        final_fc_dim2=DIM,
    )

    def predict(skill, item, correct):
        columns = {"cseqs": skill, "qseqs": item, "rseqs": correct}
        inputs = {name: each[:, :-1] for name, each in columns.items()}
        shifted = {f"shft_{name}": each[:, 1:] for name, each in columns.items()}
        return model(inputs | shifted)[:, 1:]

    return model, predict


PYKT = {"sakt": pykt_sakt, "simplekt": pykt_simplekt}


@pytest.mark.parametrize("who", [OURS, "pyKT"])
@pytest.mark.parametrize("model", OPTIONS)
def test_attention_epoch(model, who, folds, device, measure):
    module = pytest.importorskip(f"pykt.models.{model}")
    trainer = trainer_for(
        folds, "default", model, device, STUDENTS, batch_size=BATCH, dim=DIM, **OPTIONS[model]
    )
    data = trainer.training
    job = f"{model} epoch of {STUDENTS} ASSIST2009 students {BATCH}x{STEPS}x{DIM}"
    timing = {"rounds": 1, "memory": False}
    if who == OURS:
        facts = {"answers": len(data.correct), "targets": {"fastest": 3}}
        measure(job, who, lambda: trainer.train_epoch(1), **timing, **facts)
        return
    sizes = int(np.max(data.skill_sets.members)) + 1, int(np.max(data.item))
    network, predict = PYKT[model](module, *sizes)
    optimizer = torch.optim.Adam(network.to(device).parameters())
    batches = padded_batches(data, BATCH, device)

    def epoch():
        for skill, item, correct, mask in batches:
            optimizer.zero_grad()
            scored = mask[:, 1:]  # pyKT does not predict a window's first answer
            predicted = predict(skill, item, correct).masked_select(scored)
            binary_cross_entropy(predicted, correct[:, 1:].masked_select(scored).float()).backward()
            optimizer.step()

    measure(job, who, epoch, **timing)
