"""Against pyKT itself, which scripts/setup.sh installs."""

import importlib

import pytest
import torch

import ktfast
from ktfast.ops import reference
from ktfast.ops.accuracy import relative_error
from ktfast.pykt.attention import paired_attention

theirs = pytest.importorskip("pykt.models.init_model")
their_akt, their_akt_que = (
    importlib.import_module(f"pykt.models.{name}") for name in ("akt", "akt_que")
)
ORIGINALS = {name: getattr(theirs, name) for name in ("DKVMN", "DeepIRT")}


@pytest.fixture
def install(monkeypatch):
    """What it replaces is put back afterwards."""
    for name in (*ORIGINALS, "AKT"):
        monkeypatch.setattr(theirs, name, getattr(theirs, name))
    for module in their_akt, their_akt_que:
        monkeypatch.setattr(module, "attention", module.attention)
    return ktfast.pykt.install


@pytest.mark.parametrize("steps", [3, 40, 2000])  # fewer, and more, answers than ids
@pytest.mark.parametrize("name", ORIGINALS)
def test_checkpoints_outputs_and_gradients_match(name, steps):
    models = []
    for kind in ORIGINALS[name], getattr(ktfast.pykt, name):
        torch.manual_seed(len(models))
        models.append(kind(11, 24, 7).eval())
    original, ours = models
    q, r = torch.randint(11, (3, steps)), torch.randint(2, (3, steps))
    ours.load_state_dict(original.state_dict(), strict=True)
    original.load_state_dict(ours.state_dict(), strict=True)
    assert [key for key, _ in ours.named_parameters()] == [
        key for key, _ in original.named_parameters()
    ]
    assert (ours.model_name, ours.emb_type) == (original.model_name, original.emb_type)
    torch.testing.assert_close(ours(q, r, True), original(q, r, True), atol=1e-5, rtol=0)
    for model in models:
        model(q, r).mean().backward()
    for mine, other in zip(ours.parameters(), original.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, other.grad, atol=1e-6, rtol=1e-4)


def akts(n_pid=30, **options):
    """pyKT's and ours from one seed, with weights that are away from their start.

    pyKT's is in float64, as in float32 its distances lose digits to a subtraction.
    """
    models = []
    for kind in their_akt.AKT, ktfast.pykt.AKT:
        torch.manual_seed(0)
        models.append(
            kind(11, n_pid, 32, 2, 0.2, 48, num_attn_heads=4, **options).to(theirs.device)
        )
    original, ours = models
    assert [*ours.state_dict()] == [*original.state_dict()]
    assert all(map(torch.equal, ours.parameters(), original.parameters()))
    for each in original.parameters():
        each.data += 0.05 * torch.randn_like(each)
    ours.load_state_dict(original.state_dict(), strict=True)
    original.load_state_dict(ours.state_dict(), strict=True)
    return original.double(), ours


def akt_inputs():
    return [torch.randint(count, (3, 70), device=theirs.device) for count in (11, 2, 30)]


def assert_same_results(models, outputs):
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0, check_dtype=False)
    gradients = []
    for model, (probabilities, penalty, *_) in zip(models, outputs, strict=True):
        (probabilities.square().mean() + penalty).backward()
        gradients.append([each.grad for each in model.parameters() if each.grad is not None])
    assert max(map(relative_error, *gradients)) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kq_same": 0},
        {"n_pid": 0, "separate_qa": True},
        {"emb_type": "qid_pdiff", "separate_qa": True},
        {"emb_type": "qid_avgpool"},
        {"emb_type": "qid_linear"},
    ],
    ids=str,
)
def test_akt_matches(options):
    models, inputs = akts(**options), akt_inputs()
    assert_same_results(models, [model.eval()(*inputs, qtest=True) for model in models])


def test_akt_matches_in_float32_at_pykts_default_sizes():
    torch.manual_seed(0)
    kinds, inputs = (their_akt.AKT, ktfast.pykt.AKT), akt_inputs()
    original, ours = (kind(11, 30, 256, 4, 0.2, 512).to(theirs.device).eval() for kind in kinds)
    ours.load_state_dict(original.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), original(*inputs), atol=1e-5, rtol=0)


def test_akt_matches_in_training_when_given_the_same_masks(monkeypatch):
    (original, ours), inputs, masks = akts(), akt_inputs(), []
    attend = ktfast.ops.monotonic_attention

    def recorded_attention(queries, *others, dropout, **settings):
        seed, (windows, steps, _) = torch.tensor(len(masks)).to(queries.device), queries.shape
        rows = torch.arange(windows * steps * 4).view(windows, steps, 4, 1).transpose(1, 2)
        masks.append(reference.kept(rows, torch.arange(steps), dropout, seed.cpu()))
        return attend(queries, *others, dropout=dropout, seed=seed, **settings)

    def replayed(layer, x):
        return x * masks.pop(0).to(x) / (1 - layer.p)

    for layer in ours.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.register_forward_hook(lambda _, x, dropped: masks.append(dropped != 0))
    monkeypatch.setattr(ktfast.ops, "monotonic_attention", recorded_attention)
    found = ours(*inputs)
    monkeypatch.setattr(torch.nn.Dropout, "forward", replayed)
    assert_same_results((ours, original), (found, original(*inputs)))
    assert not masks


def test_install_fuses_the_attention_of_pykts_own_classes(install):
    (akt, _), inputs = akts(emb_type="qid_pdiff"), akt_inputs()
    on_questions = their_akt_que.Architecture(11, 1, 32, 8, 48, 4, 0.2, 1, "akt").to(theirs.device)
    rows = torch.randn(2, 3, 70, 32, device=theirs.device)
    expected = akt.eval()(*inputs)[0], on_questions.double().eval()(*rows.double())
    install()
    with torch.profiler.profile() as profile:
        found = akt.float()(*inputs)[0], on_questions.float()(*rows)
    assert sum(event.name == "ktfast::monotonic_attention" for event in profile.events()) >= 9
    assert max(map(relative_error, found, expected)) < 1e-5


def test_ukts_attention_is_akts_twice():
    rows, mask = torch.randn(3, 2, 2, 4, 9, 5).to(theirs.device), torch.ones(9, 9).tril(-1)
    shared = 5, mask.to(rows), torch.nn.Dropout(0), True, torch.randn(4, 1, 1).to(rows)
    expected = [their_akt.attention(*rows[:, part], *shared) for part in range(2)]
    found = paired_attention(*rows.flatten(0, 1), *shared)
    assert max(map(relative_error, found, expected)) < 1e-4


@pytest.mark.parametrize("name", ["dkvmn", "deep_irt", "akt"])
def test_trains_inside_pykt_after_one_line(name, tmp_path, install):
    install()
    pykt = importlib.import_module("pykt.models")
    torch.manual_seed(0)
    sizes = {"dim_s": 16, "size_m": 4}
    if name == "akt":
        sizes = {"d_model": 16, "n_blocks": 1, "dropout": 0.1, "d_ff": 16, "final_fc_dim": 16}
    configs = sizes, {"num_c": 6, "num_q": 6, "emb_path": ""}
    model = pykt.init_model(name, *configs, "qid")
    skills = torch.randint(6, (32, 12), device=theirs.device)
    rows = {"qseqs": skills, "cseqs": skills, "rseqs": (skills % 2).float(), "tseqs": skills}
    batch = {key: each[:, :-1] for key, each in rows.items()} | {
        f"shft_{key}": each[:, 1:] for key, each in rows.items()
    }
    batch |= dict.fromkeys(["masks", "smasks"], batch["cseqs"] >= 0)
    result = pykt.train_model(
        model,
        [batch] * 5,
        [batch],
        3,
        torch.optim.Adam(model.parameters(), 0.02),
        str(tmp_path),
        save_model=True,
    )
    assert type(model).__module__.startswith("ktfast") and result[4] > 0.95  # the validation AUC
    assert type(pykt.load_model(name, *configs, "qid", str(tmp_path))) is type(model)
