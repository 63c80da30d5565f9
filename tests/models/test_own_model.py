"""A model from outside the package, through every interface."""

import sys
import textwrap
from typing import Annotated, Literal

import numpy as np
import pytest
import torch

import ktfast
from ktfast import KtfastError
from ktfast.models import MODELS
from ktfast.models.dkvmn import Dkvmn
from ktfast.training.settings import model_options, resolve
from ktfast.training.validation import validated

SOURCE = """
    from typing import Literal
    import torch, ktfast

    class Mine(ktfast.Model):
        search = {"dim": (4, 8)}

        def __init__(self, sizes, dim=6, mode: Literal["1", "Two"] = "Two", shift: float = 0.0):
            super().__init__()
            self.key = torch.nn.Parameter(torch.randn(sizes.skills, 3))
            self.value = torch.nn.Parameter(torch.randn(sizes.skills, 2 * dim))
            self.memory, self.head = ktfast.nn.KeyValueMemory(3, dim), torch.nn.Linear(dim, 1)
            self.shift = shift

        def initial_state(self):
            return {"memory": self.memory.initial[None]}

        def forward(self, batch, state):
            weights, values = batch.per_skills(self.key).softmax(1), batch.per_outcome(self.value)
            reads, memory = self.memory(weights, values, state["memory"], batch.counts)
            return self.head(reads)[:, 0] + self.shift, {"memory": memory}
"""
QUIET = {"epochs": 1, "progress": False}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A folder with the module `theirs`, which is not yet imported."""
    (tmp_path / "theirs.py").write_text(textwrap.dedent(SOURCE))
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("theirs", None)


@pytest.fixture
def mine(package):
    return __import__("theirs").Mine


class Easiness(ktfast.Model):
    """It has no state."""

    def __init__(self, sizes):
        super().__init__()
        self.easiness = torch.nn.Parameter(torch.randn(sizes.skills, 1))

    def forward(self, batch, state):
        return batch.per_skills(self.easiness)[:, 0], state


def test_every_call(mine, answers, tmp_path):
    ktfast.check_model(mine)
    tracer = ktfast.fit(answers, mine, dim=4, shift=-1, out=tmp_path / "model", **QUIET)
    assert tracer.settings.options == {"dim": 4, "mode": "Two", "shift": -1.0}
    again = ktfast.load(tmp_path / "model", model=mine)
    assert again.predict(answers).equals(tracer.predict(answers))
    assert again.mastery(answers)["probability"].between(0, 1).all()
    assert ktfast.fit(answers, start=again, **QUIET).settings.kind is mine
    assert ktfast.cross_validate(answers, mine, fold=1, **QUIET)["model"] == "theirs:Mine"
    assert ktfast.tune(answers, mine, trials=2, epochs=1)["settings"]["dim"] in (4, 8)


def test_a_model_without_a_state(answers, tmp_path):
    ktfast.check_model(Easiness)
    tracer = ktfast.fit(answers, Easiness, **QUIET)
    tracer.save_students(tracer.advance(answers), tmp_path / "students")
    assert len(tracer.load_students(tmp_path / "students")) == 60
    assert len(tracer.mastery(answers)) == 60 * 4


def test_the_command_line(package, answers, cli, monkeypatch):
    monkeypatch.chdir(package)
    sys.path.remove(str(package))
    answers.to_csv("answers.csv", index=False)
    own = "--model", "theirs:Mine"
    cli("train", "answers.csv", "--out=model", *own, "--epochs=1", "--set=mode=1", "--set=shift=-2")
    assert ktfast.load("model", model=own[1]).settings.options["mode"] == "1"
    assert "AUC" in cli("evaluate", "model", "answers.csv", *own).out
    assert "--model package.module:Class" in cli("difficulty", "model", status=1).err
    assert "cannot import" in cli("cv", "answers.csv", "--model=theirs:Other", status=1).err


def test_loading_imports_nothing_that_the_file_names(mine, package, answers):
    ktfast.fit(answers, mine, out=package / "model", **QUIET)
    del sys.modules["theirs"]
    with pytest.raises(KtfastError, match="never imports code that a file names"):
        ktfast.load(package / "model")
    assert "theirs" not in sys.modules
    with pytest.raises(KtfastError, match="not a Easiness"):
        ktfast.load(package / "model", model=Easiness)


def test_an_entry_point_registers_a_name(mine, package, answers):
    ktfast.fit(answers, mine, out=package / "before", **QUIET)
    (folder := package / "theirs-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[ktfast.models]\nmine = theirs:Mine\n")
    assert ktfast.fit(answers, "mine", out=package / "after", **QUIET).settings.model == "mine"
    assert {type(ktfast.load(package / each).model) for each in ("before", "after")} == {mine}


def test_an_overridden_forward_serves_every_use(answers):
    class Shifted(Dkvmn):
        def __init__(self, sizes, shift=2.0, **options):
            super().__init__(sizes, **options)
            self.shift = shift

        def forward(self, batch, state):
            logits, state = super().forward(batch, state)
            return logits + self.shift, state

    ktfast.check_model(Shifted, slots=4, dim=8)
    tracer = ktfast.fit(answers, Shifted, slots=4, dim=8, items=False, **QUIET)
    name, student = next(iter(tracer.advance(answers).items()))
    row = tracer.mastery(answers, students=[name]).iloc[0]
    assert row["probability"] == pytest.approx(student.predict(skill=row["skill"]), abs=1e-6)


def test_changing_a_remembered_row_in_place_does_no_harm():
    class InPlace(Easiness):
        def forward(self, batch, state):
            return batch.per_skills(self.easiness).add_(1)[:, 0], state

    ktfast.check_model(InPlace)


FAULTS = {
    "before it is given": lambda batch, training: batch.outcomes,
    "before it is given:": lambda batch, training: batch.tensor(batch.measure("hints")),
    "given in training mode": lambda batch, training: batch.outcomes * training,
    "reach another": lambda batch, training: (
        batch.outcomes[16:17].sum() * batch.tensor(batch.owner != 1)
    ),
    "share its batch": lambda batch, training: batch.tensor(batch.owner),
    "in its state": lambda batch, training: batch.tensor(batch.step) / 10,
    "otherwise online": lambda batch, training: len(batch) == 2,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checks_catch(fault):
    class Faulty(Easiness):
        def forward(self, batch, state):
            if fault == "otherwise online" and len(batch) > 2:
                return super().forward(batch, state)
            return super().forward(batch, state)[0] + FAULTS[fault](batch, self.training), state

    with pytest.raises(AssertionError, match=fault):
        ktfast.check_model(Faulty)


def test_the_checks_catch_what_is_not_saved():
    class Forgetful(Easiness):
        offset = 0

        def prepare(self, data, window, seed, fresh):
            self.offset = 1

        def forward(self, batch, state):
            return super().forward(batch, state)[0] + self.offset, state

    with pytest.raises(AssertionError, match="outside its state_dict"):
        ktfast.check_model(Forgetful)


@pytest.mark.parametrize("model", MODELS)
def test_our_own_models_pass(model):
    small = {"slots": 4, "dim": 8, "hidden": 8, "feed_forward": 8}
    ktfast.check_model(model, **{name: small[name] for name in small.keys() & model_options(model)})


type Share = float
type Width = Annotated[int, ktfast.Bounds(least=2, most=4)]


class Typed(Easiness):
    def __init__(
        self,
        sizes,
        layers: int = 2,
        keep_share: Share = 0.5,
        label="a",
        limit: float | None = None,
        kind: Literal["x", "y"] = "x",
        width: Width = 2,
        steps: tuple[int, ...] = (1, 2),
    ):
        super().__init__(sizes)


def test_an_alias_may_name_itself():
    type Nested = float | list[Nested]
    assert type(validated("widths", 2, Nested)) is float
    assert validated("widths", [2, [3]], Nested) == [2, [3]]


def test_options_follow_their_annotations_and_not_their_names():
    given = {"layers": np.int64(0), "keep_share": -3, "label": "", "limit": 2, "steps": (3,)}
    options = resolve(Typed, "default", True, given).options
    assert options == given | {"steps": [3], "kind": "x", "width": 2}
    assert [type(options[name]) for name in ("layers", "keep_share")] == [int, float]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("layers", 1.5, "a whole number"),
        ("layers", True, "a whole number"),
        ("keep_share", np.nan, "a number"),
        ("label", 1, "text"),
        ("limit", "no", "a number, or None"),
        ("kind", "z", "x or y"),
        ("width", 5, "a whole number, 2 or more, up to 4"),
        ("steps", object(), "a value that JSON can hold"),
        ("validation_share", 1, "a number, 0 or more and under 1"),
        ("item_decay", -1, "a number, 0 or more, or None"),
    ],
)
def test_a_wrong_value_is_refused(name, value, expected):
    with pytest.raises(KtfastError, match=f"{name} must be {expected}; got"):
        resolve(Typed, "default", True, {name: value})


@pytest.mark.parametrize("given", [None, 0.01])
def test_the_recorded_penalty_is_the_one_used(given, answers, monkeypatch):
    adam, used = torch.optim.Adam, []

    def watched(groups, *arguments, **keywords):
        used.append(groups[1]["weight_decay"])
        return adam(groups, *arguments, **keywords)

    monkeypatch.setattr(torch.optim, "Adam", watched)
    sparse = answers.assign(item=np.arange(len(answers)))
    tracer = ktfast.fit(sparse, "dkvmn", item_decay=given, slots=2, dim=2, **QUIET)
    assert used == [tracer.settings.item_decay]
    assert used[0] == given if given else used[0] > 50 * Dkvmn.item_decay
