"""`main_job.py DATA STUDENTS ANSWERS`: trains deep-irt-hn on the CPU, and then through the pretend
device on the emulated kernels. Prints each run's losses, and the kernels that it launched.
"""

import json
import sys

import _cuda
import pretend_device

import ktfast
from ktfast.ops.kernels import backends

pretend_device.install(_cuda)
backend, launched = backends.backend_for(pretend_device.DEVICE), []
launch = backend.run
backend.run = lambda kernel, *arguments: (launched.append(kernel), launch(kernel, *arguments))

answers, (students, length) = ktfast.read_log(sys.argv[1]).to_frame(), map(int, sys.argv[2:4])
answers = answers[answers["student"].isin(answers["student"].unique()[:students])]
answers = answers.groupby("student", observed=True).head(length)
answers = answers[["student", "item", "skill", "correct"]].astype(str)
for device, precision in ("cpu", "mixed"), ("pretend", "float32"), ("pretend", "mixed"):
    launched.clear()
    options = {
        "device": device,
        "precision": precision,
        "epochs": 2,
        "batch_size": 2,
        "progress": False,
    }
    tracer = ktfast.fit(answers, "deep-irt-hn", **options)
    history = tracer.record["history"]
    losses = [epoch[name] for epoch in history for name in ("training_loss", "loss")]
    training = set(launched)
    launched.clear()
    tracer.predict(answers[: 2 * length])
    print(json.dumps({"losses": losses, "fit": sorted(training), "predict": sorted(set(launched))}))
