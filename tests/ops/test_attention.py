"""Every build of the attention's kernels against float64. The emulator runs this file too."""

from dataclasses import replace

import pytest
import torch

from ktfast import ops
from ktfast.ops.accuracy import TOLERANCE
from ktfast.ops.verify import ATTENTION_CASES, AttentionCase, differentiate, errors

CASES = [
    *ATTENTION_CASES,
    AttentionCase((200, 17, 16, 2), 1, 16, packed=True, dropout=0.5, strict=True),
    AttentionCase((9, 33, 0), 3, 1, tied=True),
    AttentionCase((34,), 1, 72, strict=True),
    AttentionCase((32, 32), 2, 8, packed=True, floor=1e-5),
    AttentionCase((70,), 1, 5, tied=True, spread=4),
    AttentionCase((1,), 1, 4, strict=True),
    AttentionCase((0, 0), 2, 4),
    AttentionCase((0, 0), 2, 4, packed=True),
    AttentionCase((), 2, 4),
]
PADDED = AttentionCase((35, 3, 0), 2, 4, dropout=0.3)


def name(case):
    return f"{'+'.join(map(str, case.lengths))}-{case.heads}x{case.width}-{case.packed}"


def on(device, case):
    return {name: each.to(device) for name, each in case.inputs().items()}


def assert_equal(found, expected):
    assert all(torch.equal(found[name], expected[name]) for name in expected)


@pytest.mark.parametrize("case", CASES, ids=name)
def test_attention_matches_reference(case, device):
    found = errors(case, device)
    assert max(found.values()) <= TOLERANCE, found


def test_padding_layout_and_threads_change_nothing(device, set_threads):
    inputs = on(device, PADDED)
    set_threads(1)
    expected = differentiate(PADDED.run, inputs)
    live = (torch.arange(35) < torch.tensor(PADDED.lengths)[:, None]).to(device)[..., None]
    spoilt = {name: each.where(live, torch.nan) for name, each in inputs.items()}
    spoilt["keys"] = spoilt["keys"].mT.contiguous().mT
    shifted = torch.cat([spoilt["values"].new_zeros(1), spoilt["values"].flatten()])
    spoilt["values"] = shifted[1:].view_as(inputs["values"])  # no longer aligned
    set_threads(3)
    lengths = torch.tensor(PADDED.lengths, dtype=torch.int32, device=device)
    assert_equal(differentiate(lambda named: PADDED.run(named, lengths), spoilt), expected)


def test_a_strict_step_is_blind_to_its_own_and_later_values(device):
    case = AttentionCase((40,), 2, 8, packed=True, strict=True)
    inputs = on(device, case)
    changed = torch.cat([inputs["values"][:21], inputs["values"][21:] + 1e30])
    (usual,), (other,) = case.run(inputs), case.run(inputs | {"values": changed})
    assert torch.equal(usual[:22], other[:22]) and not usual[0].any()
    assert (usual[22] != other[22]).all()


def test_dropout_follows_pytorchs_seed(device):
    keys, values, rates = on(device, replace(PADDED, tied=True)).values()

    def attend():
        return ops.monotonic_attention(keys, keys, values, rates, dropout=0.3)

    torch.manual_seed(0)
    first, second = attend(), attend()
    torch.manual_seed(0)
    assert torch.equal(attend(), first) and not torch.equal(first, second)
