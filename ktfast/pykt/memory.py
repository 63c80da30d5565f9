"""pyKT's DKVMN and DeepIRT on the fused erase/add memory."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from ktfast import ops
from ktfast.nn import ABILITY_SCALE
from ktfast.ops import checks, dense
from ktfast.ops.dropout import Dropout


class DKVMN(nn.Module):
    """pyKT's DKVMN, with its calls and checkpoints.

    Args:
        num_c: The count of skills.
        dim_s: The width of keys, values and the memory, up to 256.
        size_m: The count of slots, up to 256.
        dropout: The rate before the output.
        emb_type: "qid", the only one that pyKT's class runs.
        emb_path: Unused, as in pyKT.
        pretrain_dim: Unused, as in pyKT.

    Example:
        >>> skills, correct = torch.randint(10, (2, 7)), torch.randint(2, (2, 7))
        >>> ktfast.pykt.DKVMN(num_c=10, dim_s=8, size_m=4)(skills, correct).shape
        torch.Size([2, 7])
    """

    model_name = "dkvmn"

    def __init__(
        self,
        num_c: int,
        dim_s: int,
        size_m: int,
        dropout: float = 0.2,
        emb_type: str = "qid",
        emb_path: str = "",
        pretrain_dim: int = 768,
    ) -> None:
        super().__init__()
        if emb_type != "qid":
            raise ValueError(
                f"emb_type must be 'qid', the only one that pyKT's class runs; got {emb_type!r}"
            )
        checks.count(type(self).__name__, "dim_s", dim_s, 1, checks.MAX_SIZE)
        checks.count(type(self).__name__, "size_m", size_m, 1, checks.MAX_SIZE)
        self.num_c, self.dim_s, self.size_m, self.emb_type = num_c, dim_s, size_m, emb_type
        # In pyKT's order, so that a seed gives the same weights and an optimizer's state loads.
        self.k_emb_layer = nn.Embedding(num_c, dim_s)
        self.Mk, self.Mv0 = (
            nn.Parameter(nn.init.kaiming_normal_(torch.empty(size_m, dim_s))) for _ in range(2)
        )
        self.v_emb_layer = nn.Embedding(2 * num_c, dim_s)
        self.f_layer = nn.Linear(2 * dim_s, dim_s)
        self.dropout_layer = Dropout(dropout)
        self.p_layer = nn.Linear(dim_s, 1)
        self._add_heads()
        self.e_layer, self.a_layer = (nn.Linear(dim_s, dim_s) for _ in range(2))

    def _add_heads(self) -> None:
        pass

    def summarise(self, q: Tensor, r: Tensor) -> Tensor:
        """The summary `[B, T, dim_s]` of each step's read and key."""
        if q.ndim != 2 or q.shape != r.shape:
            raise ValueError(
                f"q and r must both have shape [B, T]; got {list(q.shape)} and {list(r.shape)}"
            )
        x = q + self.num_c * r
        by_id = 2 * self.num_c <= q.numel()  # otherwise there are fewer answers than ids

        def spread(rows: Tensor, ids: Tensor) -> Tensor:
            return embedding(ids, rows) if by_id else rows

        keys = self.k_emb_layer.weight if by_id else self.k_emb_layer(q)
        values = self.v_emb_layer.weight if by_id else self.v_emb_layer(x)
        erase, add = (
            spread(self.e_layer(values).sigmoid(), x),
            spread(self.a_layer(values).tanh(), x),
        )
        reads, _ = ops.memory_scan(
            spread(linear(keys, self.Mk).softmax(-1), q), erase, add, self.Mv0
        )
        on_read, on_key = self.f_layer.weight.chunk(2, 1)
        from_key = spread(linear(keys, on_key, self.f_layer.bias), q)
        return dense.linear(reads, on_read).add_(from_key).tanh_()

    def forward(self, q: Tensor, r: Tensor, qtest: bool = False) -> Tensor | tuple[Tensor, ...]:
        summary = self.summarise(q, r)
        p = self.p_layer(self.dropout_layer(summary)).sigmoid()[..., 0]
        return (p, summary) if qtest else p


class DeepIRT(DKVMN):
    """pyKT's DeepIRT. `p_layer` is unused, as in pyKT, whose checkpoints have it.

    Args:
        num_c: The count of skills.
        dim_s: The width of keys, values and the memory, up to 256.
        size_m: The count of slots, up to 256.
        dropout: The rate before the output.
        emb_type: "qid", the only one that pyKT's class runs.
        emb_path: Unused, as in pyKT.
        pretrain_dim: Unused, as in pyKT.

    Example:
        >>> skills, correct = torch.randint(10, (2, 7)), torch.randint(2, (2, 7))
        >>> ktfast.pykt.DeepIRT(num_c=10, dim_s=8, size_m=4)(skills, correct).shape
        torch.Size([2, 7])
    """

    model_name = "deep_irt"

    def _add_heads(self) -> None:
        self.diff_layer, self.ability_layer = (
            nn.Sequential(nn.Linear(self.dim_s, 1), nn.Tanh()) for _ in range(2)
        )

    def forward(self, q: Tensor, r: Tensor, qtest: bool = False) -> Tensor | tuple[Tensor, ...]:
        summary, key = self.summarise(q, r), self.k_emb_layer(q)
        ability = self.ability_layer(self.dropout_layer(summary))
        p = (ABILITY_SCALE * ability - self.diff_layer(self.dropout_layer(key))).sigmoid()[..., 0]
        return (p, summary, key) if qtest else p
