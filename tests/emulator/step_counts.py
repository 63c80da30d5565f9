"""`step_counts.py [--data FILE...] [MODEL...]`: what a training step asks of a device.

Prints JSON with each model's most device ops, uploads and host waits in an epoch's first steps.
"""

import argparse
import json
from collections import Counter

import numpy as np
import pretend_device

import ktfast
from ktfast.data.vocabulary import Vocabulary
from ktfast.inference.trained import build_model
from ktfast.models import MODELS, dkt_rich
from ktfast.models.host import training_device
from ktfast.training.settings import resolve
from ktfast.training.trainer import Trainer

STEPS = 4


def simulated():
    """Ragged histories of several chunks, with items, multi-skill answers, times and features."""
    answers = ktfast.simulate(students=60, items=24, skills=4).answers
    rows = np.arange(len(answers))
    answers = answers[["student", "item", "skill", "correct"]]
    answers = answers.assign(time=1.7e9 + 600 * rows, mode=rows % 3, confidence=rows % 7)
    answers = answers[rows % 24 <= 5 + rows // 24 % 19]
    return ktfast.read_log(answers, features=["mode"], after_features=["confidence"])


def steps_of(model, log, **given):
    """The work of each step but the first, which also makes Adam's moments."""
    settings = resolve(model, log.protocol, log.item is not None, given)
    vocabulary = Vocabulary.of(log, settings.items, settings.address)
    device = training_device(settings.kind, pretend_device.DEVICE)
    data = vocabulary.encode(log)
    trainer, found = Trainer(build_model(settings, vocabulary).to(device), settings, data, data), []

    def counted(steps):
        for step in steps[:STEPS]:
            pretend_device.work.clear()
            yield step
            found.append(Counter(pretend_device.work))

    trainer.train_epoch(1, counted)
    return found[1:]


def most(steps):
    return {
        kind: max(sum(n for (each, _), n in step.items() if each == kind) for step in steps)
        for kind in ("ops", "uploads", "waits")
    }


def main(argv=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=[*MODELS])
    parser.add_argument("--data", nargs="+")
    arguments = parser.parse_args(argv)
    dkt_rich.PRETRAINING_STEPS = 1
    log, given = (
        (ktfast.read_log(arguments.data), {}) if arguments.data else (simulated(), {"chunk": 8})
    )
    print(json.dumps({name: most(steps_of(name, log, **given)) for name in arguments.models}))


if __name__ == "__main__":
    pretend_device.install()
    main()
