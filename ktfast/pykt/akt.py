"""pyKT's AKT on the fused attention.

Parameters are made in pyKT's order and under its names, so that a seed gives the same weights, and
checkpoints and an optimizer's state load.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ktfast.ops.dense import Linear
from ktfast.ops.dropout import Dropout
from ktfast.pykt.attention import attend


class _Attention(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float, tied: bool) -> None:
        super().__init__()
        self.v_linear = Linear(dim, dim)
        self.k_linear = Linear(dim, dim)
        self.q_linear = None if tied else Linear(dim, dim)
        self.dropout = nn.Dropout(dropout)
        self.out_proj = Linear(dim, dim)
        self.gammas = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, 1, 1)))
        for layer in self.k_linear, self.v_linear, self.q_linear:
            if layer is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, x: Tensor, y: Tensor, difficulty: Tensor | None, strict: bool) -> Tensor:
        keys, values = self.k_linear(x), self.v_linear(y)
        queries = keys if self.q_linear is None else self.q_linear(x)
        reads = attend(queries, keys, values, self.gammas, difficulty, self.dropout, strict)
        return self.out_proj(reads)


class _NoAttention(nn.Module):
    """pyKT's ablations: a step reads its own values or the last step's, pooled or projected."""

    def __init__(self, dim: int, pooled: bool) -> None:
        super().__init__()
        self.linear = nn.AvgPool1d(3, 1, 1, count_include_pad=False) if pooled else Linear(dim, dim)
        self.out_proj = Linear(dim, dim)

    def forward(self, x: Tensor, y: Tensor, difficulty: Tensor | None, strict: bool) -> Tensor:
        reads = self.linear(y)
        return self.out_proj(pad(reads, (0, 0, 1, -1)) if strict else reads)


class _Block(nn.Module):
    def __init__(self, attention: nn.Module, dim: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.masked_attn_head = attention
        self.layer_norm1 = nn.LayerNorm(dim)
        self.linear1 = Linear(dim, hidden)
        self.linear2 = Linear(hidden, dim)
        self.layer_norm2 = nn.LayerNorm(dim)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, y: Tensor, difficulty: Tensor | None, strict: bool, feeds: bool = True
    ) -> Tensor:
        x = self.layer_norm1(x + self.dropout(self.masked_attn_head(x, y, difficulty, strict)))
        if not feeds:
            return x
        # Dropout and ReLU commute, and in this order backward keeps one tensor for both.
        hidden = self.dropout(self.linear1(x)).relu_()
        return self.layer_norm2(x + self.dropout(self.linear2(hidden)))


class _Blocks(nn.Module):
    def __init__(self, blocks: list[_Block]) -> None:
        super().__init__()
        self.blocks_1 = nn.ModuleList(blocks[: len(blocks) // 3])
        self.blocks_2 = nn.ModuleList(blocks[len(blocks) // 3 :])

    def forward(self, questions: Tensor, answers: Tensor, difficulty: Tensor | None) -> Tensor:
        for block in self.blocks_1:
            answers = block(answers, answers, difficulty, strict=False)
        for encoder, retriever in zip(self.blocks_2[::2], self.blocks_2[1::2], strict=True):
            questions = encoder(questions, questions, difficulty, strict=False, feeds=False)
            questions = retriever(questions, answers, difficulty, strict=True)
        return questions


class AKT(nn.Module):
    """pyKT's AKT, with its calls and checkpoints.

    Args:
        n_question: The count of skills.
        n_pid: The count of items; 0 leaves out the Rasch embeddings.
        d_model: The width of the embeddings and the blocks.
        n_blocks: The depth of each of the two encoders and of the retriever.
        dropout: The rate, on the attention's weights as elsewhere.
        d_ff: The width of the feed-forward layers.
        kq_same: 1 for the keys to be the queries too.
        final_fc_dim: The width of the first output layer.
        num_attn_heads: The count of heads, which divides `d_model`.
        separate_qa: Whether each skill has its own embeddings of a wrong and a right answer.
        l2: The penalty on the items' difficulties.
        emb_type: Begins with "qid". With "pdiff" in it, a harder item's scores fade faster. Ending
            in "avgpool" or "linear" leaves out the attention.
        emb_path: Unused, as in pyKT.
        pretrain_dim: Unused, as in pyKT.

    Example:
        >>> skills, correct = torch.randint(10, (2, 7)), torch.randint(2, (2, 7))
        >>> model = ktfast.pykt.AKT(n_question=10, n_pid=0, d_model=16, n_blocks=1, dropout=0.1)
        >>> probabilities, penalty = model(skills, correct)
        >>> probabilities.shape
        torch.Size([2, 7])
    """

    model_name = model_type = "akt"

    def __init__(
        self,
        n_question: int,
        n_pid: int,
        d_model: int,
        n_blocks: int,
        dropout: float,
        d_ff: int = 256,
        kq_same: int = 1,
        final_fc_dim: int = 512,
        num_attn_heads: int = 8,
        separate_qa: bool = False,
        l2: float = 1e-5,
        emb_type: str = "qid",
        emb_path: str = "",
        pretrain_dim: int = 768,
    ) -> None:
        super().__init__()
        if not emb_type.startswith("qid"):
            raise ValueError(f"AKT: emb_type must begin with 'qid', as in pyKT; got {emb_type!r}")
        attends = not emb_type.endswith(("avgpool", "linear"))
        if attends and d_model % num_attn_heads:
            raise ValueError(
                f"AKT: d_model must be a multiple of num_attn_heads; got {d_model} and "
                f"{num_attn_heads}"
            )
        self.n_question, self.n_pid, self.dropout, self.kq_same = (
            n_question,
            n_pid,
            dropout,
            kq_same,
        )
        self.separate_qa, self.l2, self.emb_type = separate_qa, l2, emb_type
        if n_pid > 0:
            self.difficult_param = nn.Embedding(n_pid + 1, 1)
            self.q_embed_diff = nn.Embedding(n_question + 1, d_model)
            self.qa_embed_diff = nn.Embedding(2 * n_question + 1, d_model)
        self.q_embed = nn.Embedding(n_question, d_model)
        self.qa_embed = nn.Embedding(2 * n_question + 1 if separate_qa else 2, d_model)

        def attention() -> nn.Module:
            if attends:
                return _Attention(d_model, num_attn_heads, dropout, tied=kq_same == 1)
            return _NoAttention(d_model, pooled=emb_type.endswith("avgpool"))

        self.model = _Blocks(
            [_Block(attention(), d_model, d_ff, dropout) for _ in range(3 * n_blocks)]
        )
        self.out = nn.Sequential(
            *(Linear(2 * d_model, final_fc_dim), nn.ReLU(), Dropout(dropout)),
            *(Linear(final_fc_dim, 256), nn.ReLU(), Dropout(dropout)),
            Linear(256, 1),
        )
        self.reset()

    def reset(self) -> None:
        """Zeroes the difficulties and, as pyKT does, any other parameter of their length."""
        for parameter in self.parameters():
            if self.n_pid > 0 and len(parameter) == self.n_pid + 1:
                nn.init.zeros_(parameter)

    def forward(
        self, q_data: Tensor, target: Tensor, pid_data: Tensor | None = None, qtest: bool = False
    ) -> tuple[Tensor | float, ...]:
        questions, difficulty, penalty = self.q_embed(q_data), None, 0.0
        if self.separate_qa:
            answers = self.qa_embed(q_data + self.n_question * target)
        else:
            answers = self.qa_embed(target) + questions
        if self.n_pid > 0:
            difficulty = self.difficult_param(pid_data)
            of_skill, of_answer = self.q_embed_diff(q_data), self.qa_embed_diff(target)
            questions = questions.addcmul(difficulty, of_skill)
            answers = answers.addcmul(
                difficulty, of_answer if self.separate_qa else of_answer + of_skill
            )
            penalty = self.l2 * difficulty.square().sum()
        knowledge = self.model(questions, answers, difficulty if "pdiff" in self.emb_type else None)
        summary = torch.cat([knowledge, questions], -1)
        probabilities = self.out(summary)[..., 0].sigmoid()
        return (probabilities, penalty, summary) if qtest else (probabilities, penalty)
