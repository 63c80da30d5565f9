"""The Dataset, callbacks, and the keywords of the calls that train."""

import inspect
import pydoc

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import ktfast
from ktfast import KtfastError
from ktfast.models.settings import training_defaults


@pytest.fixture
def small():
    return pd.DataFrame(
        {
            "student": [*"aaaaaaabb"],
            "item": [*"pqrstuvpq"],
            "skill": ["x", "x~~y", "y", "z", "x", "y", "z", "x", "y"],
            "correct": [1, 0, 1, 1, 0, 0, 1, 0, 1],
            "bundle": [1, 2, 3, 3, 3, 4, 5, 6, 7],
            "time": 1.7e9 + np.array([0, 61, 122, 122, 122, 183, 244, 0, 61]),
        }
    )


def whole(dataset, collate):
    return next(iter(DataLoader(dataset, len(dataset), collate_fn=collate)))


def test_padded_and_packed_batches_hold_the_same_answers(small):
    dataset = ktfast.Dataset(small)
    padded, packed = whole(dataset, dataset.padded), whole(dataset, dataset.packed)
    assert padded["skills"].shape == (2, 7, 2) and packed["lengths"].tolist() == [7, 2]
    for name in "correct", "item", "skills", "skill_weights", "known", "answer", "time":
        assert torch.equal(padded[name][padded["mask"]], packed[name])
        assert not padded[name][~padded["mask"]].any()
    assert packed["correct"].tolist() == small["correct"].tolist()
    assert packed["time"].tolist() == small["time"].tolist()
    assert packed["known"].tolist() == [0, 1, 2, 2, 2, 5, 6, 0, 1]
    assert dataset.vocabulary.skills[packed["skills"][1].numpy() - 1].tolist() == ["x", "y"]
    assert packed["skill_weights"][:2].tolist() == [[1, 0], [0.5, 0.5]]


def test_a_layer_takes_either_batch(answers):
    dataset = ktfast.Dataset(answers, window=10)
    layer = ktfast.nn.KeyValueMemory(3, 3)
    table = torch.rand(dataset.sizes.items, 3)
    padded, packed = whole(dataset, dataset.padded), whole(dataset, dataset.packed)
    side_by_side, end_to_end = (
        layer(table[each["item"]], table[each["item"]], lengths=each["lengths"])[0]
        for each in (padded, packed)
    )
    torch.testing.assert_close(side_by_side[padded["mask"]], end_to_end)


@pytest.mark.parametrize(
    ("window", "positions", "known"),
    [
        (3, [0, 2, 5, 0], [0, 1, 0, 0, 0, 0, 1, 0, 1]),
        (2, [0, 2, 4, 6, 0], [0, 1, 0, 0, 0, 1, 0, 0, 1]),
    ],
)
def test_windows_keep_a_bundle_whole_if_it_fits(small, window, positions, known):
    dataset = ktfast.Dataset(small, window=window)
    packed = dataset.packed([*dataset])
    assert packed["position"].tolist() == positions and packed["known"].tolist() == known
    assert packed["answer"].tolist() == [*range(9)] and packed["lengths"].max() == window
    assert dataset.log.students[int(dataset[-1]["student"])] == "b"


def test_a_test_set_is_read_and_numbered_as_the_training_set(small):
    names = {"student": "who", "correct": "how"}
    training = ktfast.Dataset(ktfast.read_log(small.rename(columns=names), **names), window=5)
    rows = {"who": "c", "item": ["v", "new"], "skill": ["z", "new"], "how": [1, 0]}
    with pytest.warns(ktfast.KtfastWarning, match="time, which this log lacks"):
        test = ktfast.Dataset(pd.DataFrame(rows), like=training)
    assert (test.sizes, test.window) == (training.sizes, 5)
    assert test[0]["item"].tolist() == [7, 0] and test[0]["skills"].tolist() == [[3], [0]]
    assert test[0]["time"].isnan().all()
    with pytest.raises(KtfastError, match="window must be a whole number"):
        ktfast.Dataset(small, window=-1)


def test_features_come_on_the_training_scale(small):
    vectors = pd.DataFrame({"item": [*"pqrstuvw"], "size": [0, 0, 0, 1, 2, 2, 2, 3.0]})
    frame = small.assign(level=np.arange(9.0), effort=np.arange(9.0) % 2)
    declared = {"features": ["level"], "after_features": ["effort"], "item_features": vectors}
    training = ktfast.Dataset(ktfast.read_log(frame, **declared))
    batch = whole(training, training.padded)
    for name in declared:
        assert batch[name].shape == (2, 7, getattr(training.sizes, name))
    test = ktfast.Dataset(frame[7:].assign(item=["p", "w"]), like=training)
    assert torch.equal(test[0]["features"], training[1]["features"])
    assert test[0]["item"][1] == 0 and test[0]["item_features"][1] > batch["item_features"].max()
    assert test[0]["time"].dtype == torch.float64


def test_a_callback_stops_training_and_the_run_is_finished(answers, tmp_path):
    seen = []
    callbacks = [lambda epoch: epoch["epoch"] == 2, seen.append, lambda epoch: "not True"]
    quiet = {"patience": 9, "progress": False}
    tracer = ktfast.fit(answers, "bkt", callbacks=callbacks, out=tmp_path, **quiet)
    assert seen == tracer.record["history"] and len(seen) == 2
    assert [each for each in seen if each.is_best][-1] == tracer.record["metrics"]
    assert isinstance(seen[0].model, ktfast.Model)
    assert ktfast.load(tmp_path).record["finished"] and not [*tmp_path.glob("checkpoint*")]
    plain = ktfast.fit(answers, "bkt", epochs=2, **quiet)
    assert plain.predict(answers).equals(tracer.predict(answers))


def test_a_callback_that_fails_loses_no_epoch(answers, tmp_path):
    run, seen = {"epochs": 3, "out": tmp_path, "progress": False}, []
    with pytest.raises(ZeroDivisionError):
        ktfast.fit(answers, "bkt", callbacks=[lambda epoch: 1 / (2 - epoch["epoch"])], **run)
    ktfast.fit(answers, "bkt", callbacks=[seen.append], **run)
    assert [epoch["epoch"] for epoch in seen] == [3]
    with pytest.raises(KtfastError, match="callbacks must be a list"):
        ktfast.fit(answers, "bkt", callbacks=print)


@pytest.mark.parametrize("name", ["fit", "cross_validate", "tune", "compare"])
def test_help_shows_each_setting(name):
    call = getattr(ktfast, name)
    parameters, text = inspect.signature(call).parameters, pydoc.render_doc(call)
    assert {each: parameters[each].default for each in training_defaults()} == training_defaults()
    assert (parameters["epochs"].annotation, parameters["clip"].annotation) == (int, float)
    described = text[text.index("Args:") : text.index("Returns:")]
    assert [each for each in parameters if f"{each}: " not in described] == []
