"""Against pyKT itself, which scripts/setup.sh installs."""

import importlib

import pytest
import torch

import ktfast

theirs = pytest.importorskip("pykt.models.init_model")
ORIGINALS = {name: getattr(theirs, name) for name in ("DKVMN", "DeepIRT")}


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


@pytest.mark.parametrize("name", ["dkvmn", "deep_irt"])
def test_trains_inside_pykt_after_one_line(name, tmp_path, monkeypatch):
    for key, value in ORIGINALS.items():
        monkeypatch.setattr(theirs, key, value)  # puts them back afterwards
    ktfast.pykt.install()
    pykt = importlib.import_module("pykt.models")
    torch.manual_seed(0)
    configs = {"dim_s": 16, "size_m": 4}, {"num_c": 6, "emb_path": ""}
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
    assert isinstance(model, ktfast.pykt.DKVMN) and result[4] > 0.95  # the validation AUC
    assert type(pykt.load_model(name, *configs, "qid", str(tmp_path))) is type(model)
