"""Fused stand-ins for pyKT's models: the same constructors, calls and checkpoints."""

import importlib
import importlib.util

from ktfast.pykt import attention
from ktfast.pykt.akt import AKT
from ktfast.pykt.memory import DKVMN, DeepIRT

__all__ = ["AKT", "DKVMN", "DeepIRT", "install"]

# The modules whose `attention` has AKT's arithmetic. pyKT 0.0.38 has the first two.
_ATTENTIONS = {
    "akt": attention.attention,
    "akt_que": attention.attention,
    "robustkt": attention.attention,
    "ukt": attention.paired_attention,
}


def install() -> None:
    """Makes pyKT build these classes for "akt", "dkvmn" and "deep_irt" from now on.

    pyKT's own classes for AKT, AKT on questions, RobustKT and UKT get the fused attention.

    Example:
        >>> ktfast.pykt.install()
    """
    # `pykt.models.init_model` is a function that hides the module of the same name.
    builder = importlib.import_module("pykt.models.init_model")
    vars(builder).update(AKT=AKT, DKVMN=DKVMN, DeepIRT=DeepIRT)
    for name, fused in _ATTENTIONS.items():
        if importlib.util.find_spec(f"pykt.models.{name}"):
            vars(importlib.import_module(f"pykt.models.{name}")).update(attention=fused)
