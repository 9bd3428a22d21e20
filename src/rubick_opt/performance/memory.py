"""How much memory a plan needs on each GPU and on its host, for mixed-precision Adam."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rubick_opt.arrays import Floats
from rubick_opt.performance.priors import Prior
from rubick_opt.performance.quantities import GB
from rubick_opt.performance.setups import Setups
from rubick_opt.performance.shapes import ModelShape, layers_of
from rubick_opt.performance.stages import Stage, pipelines
from rubick_opt.performance.strategy import ZERO1, ZERO2, ZERO3

DEFAULT_MARGIN = 0.2

MEMORY_PRIORS = {
    "weight_bytes": Prior(2, 0.2),  # per parameter
    "gradient_bytes": Prior(4, 0.4),
    "optimiser_bytes": Prior(12, 0.3),  # a master copy and two moments
    "activations": Prior(1.2, 0.4),  # times the textbook count
    "unsplit_activations": Prior(2, 1.0),  # bytes per token, layer and unit of width that tp leaves whole
    "logit_bytes": Prior(8, 0.6),  # 16-bit logits, their 32-bit copy and a gradient
    "buffers": Prior(1, 0.7),
    "runtime_gb": Prior(1, 0.7),
}
_HOST_STATE_BYTES = 16  # master weights, gradients and two moments, all in 32 bits
_HOST_STAGING = 1.25  # pinned buffers on top of that state
_BUCKET_PARAMETERS = 2e8


@dataclass(frozen=True)
class Holdings:
    """What one GPU of a stage holds, before any coefficient."""

    weights: Floats  # parameters
    gradients: Floats
    optimiser: Floats
    activation_bytes: Floats
    unsplit_values: Floats
    logits: Floats
    buffer_bytes: Floats


def holdings(shape: ModelShape, sequence_length: int, setups: Setups) -> tuple[Holdings, Holdings]:
    """For the fullest early stage, which has most micro-batches in flight, and for the last, which has the logits."""
    s = setups
    stages = pipelines(shape, sequence_length, s.pp, s.chunk_layers > 0)
    layers = layers_of(shape)
    tokens = s.micro_batch * sequence_length
    split_tokens = tokens / s.tp
    on_gpu, shards = s.offload_cpus == 0, s.shards
    largest = max(shape.embedding_parameters, (layers.dense + layers.experts).max()) / s.tp
    # Sharded gradients pass through a bucket; sharded weights are gathered two layers at a time.
    bucket = (s.sharding >= ZERO2) * 4.0 * min(_BUCKET_PARAMETERS, shape.parameters)
    buffer_bytes = np.where(s.sharding >= ZERO3, 8 * largest, bucket)
    recomputing = s.checkpointing * layers.activation_bytes.max()

    def of(stage: Stage, in_flight: Floats | float, logits: Floats) -> Holdings:
        # Experts are divided by ep alone, and are replicated over the other GPUs of their stage.
        whole = stage.dense / s.tp + stage.experts / s.ep
        shard = (stage.dense + stage.experts) / (s.tp * shards)
        kept = np.where(s.checkpointing, 2 * shape.hidden * stage.layers, stage.activation_bytes)
        return Holdings(
            weights=np.where(s.sharding >= ZERO3, shard * on_gpu, whole),
            gradients=np.where(s.sharding >= ZERO2, shard * on_gpu, whole),
            optimiser=np.where(s.sharding >= ZERO1, shard * on_gpu, whole),
            activation_bytes=split_tokens * (in_flight * kept + recomputing),
            unsplit_values=(tokens - split_tokens) * shape.hidden * stage.layers * in_flight,
            logits=logits,
            buffer_bytes=buffer_bytes,
        )

    interleaving = 1 + s.chunk_layers / stages.front.layers
    logits = split_tokens * shape.vocabulary
    return (
        of(stages.front, np.minimum(s.accumulation, s.pp * interleaving), logits * (s.pp == 1)),
        of(stages.last, 1.0, logits),
    )


def _parts_gb(held: Holdings, k: Mapping[str, Any]) -> dict[str, Floats]:
    return {
        "weights": held.weights * (k["weight_bytes"] / GB),
        "gradients": held.gradients * (k["gradient_bytes"] / GB),
        "optimiser": held.optimiser * (k["optimiser_bytes"] / GB),
        "activations": held.activation_bytes * (k["activations"] / GB)
        + held.unsplit_values * (k["unsplit_activations"] / GB),
        "logits": held.logits * (k["logit_bytes"] / GB),
        "buffers": held.buffer_bytes * (k["buffers"] / GB) + k["runtime_gb"],
    }


def gpu_memory_gb(stages: tuple[Holdings, Holdings], coefficients: Mapping[str, Any]) -> Floats:
    """The peak on the fullest GPU, without a margin."""
    front, last = (sum(_parts_gb(held, coefficients).values()) for held in stages)
    return np.maximum(front, last)


def memory_breakdown_gb(stages: tuple[Holdings, Holdings], coefficients: Mapping[str, float]) -> dict[str, Floats]:
    front, last = (_parts_gb(held, coefficients) for held in stages)
    front_is_fuller = sum(front.values()) >= sum(last.values())
    return {part: np.where(front_is_fuller, front[part], last[part]) for part in front}


def offloaded_gb(shape: ModelShape, setups: Setups) -> Floats:
    """Host memory per GPU for the state that offload moves there."""
    per_parameter = _HOST_STATE_BYTES + 2 * (setups.sharding >= ZERO3)
    return (setups.offload_cpus > 0) * per_parameter * (shape.parameters * _HOST_STAGING / GB) / setups.gpus
