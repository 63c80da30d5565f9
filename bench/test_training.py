"""Whole training steps and epochs, against pyKT and the compiled step."""

import baselines
import numpy as np
import pytest
import torch
from jobs import SKILLS, STEPS, padded_batches, pykt_step, trainer_for
from summary import OURS

import ktfast
from ktfast.inference import walking
from ktfast.ops.verify import relative_error


@pytest.mark.parametrize("who", [OURS, "pyKT"])
def test_pykt_step(who, device, measure):
    step, q = pykt_step(who, device), torch.randint(SKILLS, (64, STEPS), device=device)
    r = torch.randint_like(q, 2)
    measure(
        "pykt.DKVMN step 64x200x50x200",
        who,
        lambda: step(q, r, q >= 0),
        answers=q.numel(),
        targets={"fastest": 25},
    )


@pytest.mark.parametrize("who", [OURS, "pyKT"])
def test_dkvmn_epoch(who, folds, device, measure):
    trainer = trainer_for(
        folds,
        "paper",
        "dkvmn",
        device,
        items=False,
        batch_size=64,
        slots=50,
        dim=200,
        key_dim=200,
        hidden=200,
    )
    data, job = trainer.training, "dkvmn ASSIST2009 epoch 64x200x50x200"
    if who == OURS:
        measure(
            job,
            who,
            lambda: trainer.train_epoch(1),
            answers=len(data.correct),
            targets={"fastest": 60},
        )
        return
    batches = [(q, r, mask) for q, _, r, mask in padded_batches(data, 64, device)]
    step = pykt_step(who, device)
    measure(job, who, lambda: [step(*batch) for batch in batches], rounds=1, memory=False)


@pytest.mark.parametrize("who", [OURS, "compiled"])
def test_hypernetwork_epoch(who, folds, device, measure):
    trainer = trainer_for(folds, "paper", "deep-irt-hn", device, slots=50, dim=100, lags=1)
    job, layer = "deep-irt-hn lags=1 ASSIST2009 epoch 32x200x50x100", trainer.model.memory
    if who == OURS:
        measure(
            job,
            who,
            lambda: trainer.train_epoch(1),
            rounds=1,
            answers=len(trainer.training.correct),
            targets={"fastest": 4},
        )
        return
    step = baselines.compiled(baselines.hyper_step)

    def padded(weights, values, state, lengths):
        """Only the recurrence is padded; the rest of the model stays as fast as ours."""
        live = (
            torch.arange(STEPS) < torch.nn.functional.pad(lengths, (0, 32 - len(lengths)))[:, None]
        ).to(device)
        rows = [
            each.new_zeros(32, STEPS, each.shape[1]).index_put((live,), each)
            for each in (weights, values)
        ]
        memories = baselines.first_memories(layer.initial, 32, layer.lags)
        return baselines.loop(step, memories, rows, layer.hyper_parameters(), layer.deltas)[
            live
        ], state

    sample = (
        torch.rand(9, 50, device=device).softmax(-1),
        torch.randn(9, 100, device=device),
        None,
        torch.tensor([7, 2]),
    )
    reads = padded(*sample)[0]
    reads.sum().backward()
    assert relative_error(reads, layer(*sample)[0]) < 1e-4
    trainer.model.read_and_write = lambda batch, weights, memory: padded(
        weights, batch.per_outcome(trainer.model.skill_value), memory, batch.counts
    )
    measure(job, who, lambda: trainer.train_epoch(1), rounds=1, memory=False)


@pytest.mark.parametrize("model", ["deep-irt-plus", "deep-irt-hn", "dkvmn"])
def test_default_epoch(model, folds, device, measure):
    trainer = trainer_for(folds, "default", model, device)
    measure(
        f"{model}: ASSIST2009 epoch with validation, defaults",
        OURS,
        trainer.run_epoch,
        rounds=3,
        limit="5 s" * (model == "deep-irt-hn"),
    )
    assert np.isfinite(walking.predict(trainer.best, trainer.validation, 0)).all()


def test_race_to_akts_best(folds, device, measure, pytestconfig):
    """Each one's time is its own record of the epochs up to that validation AUC."""
    histories = {}

    def train(model):
        trainer = trainer_for(folds, "default", model, device)
        while not trainer.finished:
            trainer.run_epoch()
        histories[model] = trainer.history

    train("akt")
    measure(
        "deep-irt-plus: one ASSIST2009 fold",
        OURS,
        lambda: train("deep-irt-plus"),
        rounds=1,
        memory=False,
        limit="60 s",
    )
    goal = max(epoch["auc"] for epoch in histories["akt"])
    for who, history in zip(["akt", OURS], histories.values(), strict=True):
        needed = history[: next(epoch["epoch"] for epoch in history if epoch["auc"] >= goal)]
        job, seconds = (
            f"deep-irt-plus to akt's best validation AUC, {goal:.4f}",
            sum(epoch["seconds"] for epoch in needed),
        )
        pytestconfig.results.append(
            {"job": job, "who": who, "seconds": seconds, "bytes": None, "targets": {"fastest": 20}}
        )


@pytest.mark.parametrize("kind", ["plain", "two of 1,000 skills", "in bundles of three"])
def test_epoch_of_unusual_answers(kind, device, measure):
    answers = ktfast.simulate(500, 50, skills=20).answers
    if kind == "two of 1,000 skills":
        answers.loc[[0, 12_000], "skill"] = "~~".join(f"rare{i}" for i in range(1000))
    if kind == "in bundles of three":
        answers["bundle"] = answers["order"] // 3
    trainer = trainer_for(answers, "default", "deep-irt-plus", device)
    measure(f"deep-irt-plus: an epoch of 25,000 answers, {kind}", OURS, trainer.run_epoch, rounds=3)
