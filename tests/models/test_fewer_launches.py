"""What saves a device its launches changes no number."""

import copy

import numpy as np
import torch

import ktfast
from ktfast.models.batch import Batch
from ktfast.training.settings import resolve
from ktfast.training.trainer import Trainer


def test_both_difficulty_networks_at_once(tracer, answers):
    model = copy.deepcopy(tracer.model).requires_grad_()
    data = tracer.vocabulary.encode(ktfast.read_log(answers))
    batch = Batch(data, data.offsets[:3], np.array([24, 9, 1]), np.zeros(3, int), model.device)
    used = [
        model.skill_key,
        model.item_key,
        *model.of_skill.parameters(),
        *model.of_item.parameters(),
    ]
    results = []
    for difficulty in model.difficulty, model.difficulty_in_few_launches:
        values = difficulty(batch)
        results.append([values, *torch.autograd.grad(values.sin().sum(), used)])
    torch.testing.assert_close(*results)


def test_clipping_within_adam_is_clipping(tracer, answers, monkeypatch):
    data = tracer.vocabulary.encode(ktfast.read_log(answers).take(range(6)))
    settings = resolve("deep-irt-hn", "default", True, {"clip": 0.01, "weight_decay": 0.01})

    def weights():
        trainer = Trainer(copy.deepcopy(tracer.model).requires_grad_(), settings, data, data)
        trainer.train_epoch(1)
        return trainer.model.state_dict()

    ours = weights()
    monkeypatch.setattr(
        Trainer, "_clip", lambda self, each: torch.nn.utils.clip_grad_norm_(each, settings.clip)
    )
    torch.testing.assert_close(ours, weights(), atol=1e-5, rtol=1e-4)
