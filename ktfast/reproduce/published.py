"""Published test AUCs to set beside ours, by (data, protocol, model, with items).

Most are from Ghosh, Heffernan and Lan, Context-Aware Attentive Knowledge Tracing (KDD 2020), on
the same folds and with windows of 200; TIRT's are from Tsutsumi et al. Their AKT figure for
ASSIST2015 (0.7828) is left out: others get 0.728 to 0.731, and the lower of those stands in.
"""

_COLUMNS = ("dkt", False), ("dkvmn", False), ("akt", False), ("akt", True), ("tirt", True)
_ROWS = {
    ("assist2009", "paper"): (0.8170, 0.8093, 0.8169, 0.8346, 0.8038),
    ("assist2009", "default"): (0.7616, 0.7556, 0.7627, 0.7866, None),
    ("assist2015", "paper"): (0.7310, 0.7276, 0.728, None, None),
    ("assist2017", "paper"): (0.7263, 0.7073, 0.7282, 0.7702, 0.7552),
    ("statics2011", "paper"): (0.8233, 0.8195, 0.8265, None, None),
}
AUC = {
    (*row, *column): value
    for row, values in _ROWS.items()
    for column, value in zip(_COLUMNS, values, strict=True)
    if value is not None
}
