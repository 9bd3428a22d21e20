"""One tensor shard of a transformer in PyTorch, with random weights, for the profiler to time."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rubick_opt.performance.shapes import ModelShape

_CLASSES = 1000  # for a model without a vocabulary


class _Attention(nn.Module):
    def __init__(self, shape: ModelShape, tp: int, causal: bool) -> None:
        super().__init__()
        self.head_size, self.causal = shape.head_size or shape.hidden // shape.heads, causal
        query, key = (heads // tp * self.head_size for heads in (shape.heads, shape.key_value_heads))
        self.norm = _norm(shape)
        self.query = nn.Linear(shape.hidden, query, shape.biases != "none")
        self.key_value = nn.Linear(shape.hidden, 2 * key, shape.biases != "none")
        self.out = nn.Linear(query, shape.hidden, shape.biases == "all")

    def forward(self, x: Tensor, encoded: Tensor | None = None) -> Tensor:
        normed = self.norm(x)
        parts = self.query(normed), *self.key_value(normed if encoded is None else encoded).chunk(2, -1)
        query, key, value = (part.unflatten(-1, (-1, self.head_size)).transpose(1, 2) for part in parts)
        grouped = key.shape != query.shape
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal, enable_gqa=grouped)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class _Mlp(nn.Module):
    def __init__(self, shape: ModelShape, width: int) -> None:
        super().__init__()
        self.gated = shape.gated
        self.up = nn.Linear(shape.hidden, width * (1 + shape.gated), shape.biases == "all")
        self.down = nn.Linear(width, shape.hidden, shape.biases == "all")

    def forward(self, x: Tensor) -> Tensor:
        if not self.gated:
            return self.down(functional.gelu(self.up(x)))
        gate, value = self.up(x).chunk(2, -1)
        return self.down(functional.silu(gate) * value)


class _Experts(nn.Module):
    """Tokens are dealt out evenly, as a well-balanced router deals them. A shard routes its share of the sequence."""

    def __init__(self, shape: ModelShape, tp: int) -> None:
        super().__init__()
        self.per_token, self.tp = shape.experts_per_token, tp
        self.router = nn.Linear(shape.hidden, shape.experts, False)
        width = shape.expert_feed_forward or shape.feed_forward
        self.experts = nn.ModuleList(_Mlp(shape, width) for _ in range(shape.experts))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        own = tokens[: max(len(tokens) // self.tp, 1)]
        weights = self.router(own).softmax(-1).topk(self.per_token).values
        dealt = own.repeat(self.per_token, 1).tensor_split(len(self.experts))
        results = torch.cat([expert(share) for expert, share in zip(self.experts, dealt)])
        mixed = (results.unflatten(0, (self.per_token, -1)) * weights.T[..., None]).sum(0)
        return functional.pad(mixed, (0, 0, 0, len(tokens) - len(own))).view_as(x)


class _Layer(nn.Module):
    def __init__(self, shape: ModelShape, tp: int, index: int) -> None:
        super().__init__()
        decoding = index >= shape.layers - shape.decoder_layers
        sparse = shape.experts > 0 and index not in shape.dense_layers
        self.attention = _Attention(shape, tp, shape.causal or decoding)
        self.cross_attention = _Attention(shape, tp, False) if decoding else None
        self.norm = _norm(shape)
        width = (shape.shared_feed_forward if sparse else shape.feed_forward) // tp
        self.branches = nn.ModuleList([_Mlp(shape, width)] if width else [])
        if sparse:
            self.branches.append(_Experts(shape, tp))

    def forward(self, x: Tensor, encoded: Tensor) -> Tensor:
        x = self.attention(x)
        if self.cross_attention is not None:
            x = self.cross_attention(x, encoded)
        normed = self.norm(x)
        for branch in self.branches:
            x = x + branch(normed)
        return x


class Shard(nn.Module):
    """What one of `tp` GPUs computes. Calling it draws a random micro-batch and returns the loss."""

    def __init__(self, shape: ModelShape, tp: int = 1, checkpointing: bool = False) -> None:
        super().__init__()
        self.shape, self.checkpointing = shape, checkpointing
        self.outputs = -(-shape.vocabulary // tp) or _CLASSES
        self.embedding = nn.Embedding(self.outputs, shape.hidden) if shape.vocabulary else None
        self.layers = nn.ModuleList(_Layer(shape, tp, index) for index in range(shape.layers))
        self.norm = _norm(shape)
        self.head = nn.Linear(shape.hidden, self.outputs, False)
        if self.embedding is not None and shape.tied_embeddings:
            self.embedding.weight = self.head.weight

    def forward(self, micro_batch: int, sequence_length: int) -> Tensor:
        like = self.head.weight
        labels = torch.randint(self.outputs, (micro_batch, sequence_length), device=like.device)
        if self.embedding is None:
            x = torch.randn(*labels.shape, self.shape.hidden, device=like.device, dtype=like.dtype)
        else:
            x = self.embedding(labels)
        encoded = x
        for index, layer in enumerate(self.layers):
            if index == self.shape.layers - self.shape.decoder_layers:
                encoded = x
            x = checkpoint(layer, x, encoded, use_reentrant=False) if self.checkpointing else layer(x, encoded)
        if self.embedding is None:
            x, labels = x[:, :1], labels[:, :1]
        return functional.cross_entropy(self.head(self.norm(x)).flatten(0, 1).float(), labels.flatten())


def _norm(shape: ModelShape) -> nn.Module:
    return nn.LayerNorm(shape.hidden) if shape.biases == "all" else nn.RMSNorm(shape.hidden)
