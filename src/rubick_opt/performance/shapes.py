"""A transformer's dimensions, and what each layer holds and computes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from rubick_opt.arrays import Floats
from rubick_opt.performance.quantities import Count, CountOrZero
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.records import Record

MOST_LAYERS = 256
Depth = Annotated[int, Meta(ge=1, le=MOST_LAYERS, description=f"a whole number from 1 to the limit of {MOST_LAYERS}")]


class ModelShape(Record, frozen=True):
    """A transformer. With `decoder_layers`, that many of its `layers` also attend to an encoder's output."""

    layers: Depth
    hidden: Count
    heads: Count
    feed_forward: Count
    vocabulary: CountOrZero
    sequence_length: Count = 2048  # for jobs and runs that state none
    kv_heads: Count | None = None
    head_size: Count | None = None
    gated: bool = False
    causal: bool = True
    tied_embeddings: bool = False
    biases: Literal["none", "qkv", "all"] = "none"
    decoder_layers: CountOrZero = 0
    experts: CountOrZero = 0
    experts_per_token: CountOrZero = 0
    expert_feed_forward: Count | None = None
    shared_feed_forward: CountOrZero = 0
    dense_layers: tuple[CountOrZero, ...] = ()  # the layers of a mixture that have no experts
    other_parameters: CountOrZero = 0  # positions, patches, poolers and the like

    def __post_init__(self) -> None:
        if self.head_size is None and self.hidden % self.heads:
            raise InstanceError(f"{self.heads} heads do not divide the width {self.hidden}: state the head size")
        if self.heads % self.key_value_heads:
            raise InstanceError(f"{self.key_value_heads} key-value heads do not divide the {self.heads} heads")
        if self.experts and not 1 <= self.experts_per_token <= self.experts:
            raise InstanceError(f"expected 1 to {self.experts} experts per token, got {self.experts_per_token}")
        if self.decoder_layers > self.layers:
            raise InstanceError(f"{self.decoder_layers} decoder layers exceed the {self.layers} layers in all")

    @property
    def key_value_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        layers = layers_of(self)
        last_norm = self.hidden * (2 if self.biases == "all" else 1)
        embeddings = self.embedding_parameters * (1 if self.tied_embeddings else 2)
        return int(layers.dense.sum() + layers.experts.sum()) + embeddings + last_norm + self.other_parameters

    def cut_to(self, layers: int | None) -> "ModelShape":
        """The same model with another depth, as the profiler runs one that is too large for a device."""
        if layers is None:
            return self
        return self.replace(
            layers=layers,
            decoder_layers=self.decoder_layers * layers // self.layers,
            dense_layers=[layer for layer in self.dense_layers if layer < layers],
        )


@dataclass(frozen=True)
class Layers:
    """One value per layer."""

    dense: Floats  # parameters outside routed experts
    experts: Floats  # parameters of all routed experts
    flops: Floats  # of the forward pass, per token
    attention_flops: Floats  # of the forward pass, per token and position attended to
    activation_bytes: Floats  # kept for the backward pass, per token, with fused attention


@lru_cache(256)
def layers_of(shape: ModelShape) -> Layers:
    index = np.arange(shape.layers)
    hidden, biased = shape.hidden, shape.biases == "all"
    head_size = shape.head_size or hidden // shape.heads
    query, key = shape.heads * head_size, shape.key_value_heads * head_size
    decoding = index >= shape.layers - shape.decoder_layers
    attentions = 1.0 + decoding
    sparse = (shape.experts > 0) & ~np.isin(index, shape.dense_layers)

    attention = 2 * hidden * (query + key) + (shape.biases != "none") * (query + 2 * key) + biased * hidden
    matrices = 3 if shape.gated else 2
    width = np.where(sparse, shape.shared_feed_forward, shape.feed_forward)
    expert_width = sparse * (shape.expert_feed_forward or shape.feed_forward)
    mlp = matrices * hidden * width + biased * ((matrices - 1) * width + hidden)
    norms = (attentions + 1) * hidden * (1 + biased)
    dense = attentions * attention + mlp + norms + sparse * shape.experts * hidden
    expert = 1.0 * matrices * hidden * expert_width

    # Korthikanti et al. count 34 bytes per unit of width for GPT; this is the same count for any shape.
    routed = sparse * shape.experts_per_token
    mlp_bytes = 2 * matrices * (width + routed * expert_width) + 4 * hidden * routed + 5 * hidden
    return Layers(
        dense=dense,
        experts=expert * shape.experts,
        flops=2 * (dense + expert * shape.experts_per_token),
        attention_flops=4 * query * np.where(decoding, 1.5, 0.5 if shape.causal else 1.0),
        activation_bytes=attentions * (5 * hidden + 4 * (query + key)) + mlp_bytes,
    )
