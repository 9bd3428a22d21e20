"""What a plan computes and sends, in seconds at datasheet speed. No fitted coefficient enters here."""

from dataclasses import dataclass

import numpy as np

from rubick_opt.arrays import Floats
from rubick_opt.performance.hardware import Gpu
from rubick_opt.performance.quantities import Column
from rubick_opt.performance.setups import Setups
from rubick_opt.performance.shapes import ModelShape, layers_of
from rubick_opt.performance.stages import pipelines
from rubick_opt.performance.strategy import HSDP, ZERO1, ZERO2, ZERO3

_ACROSS_RACKS_LATENCY = 1.5  # three switches in place of one, and the hosts' own share


@dataclass(frozen=True)
class Work:
    """One row per plan, for a GPU of its slowest stage."""

    # Per micro-batch:
    matrix_seconds: Floats  # forward pass
    attention_seconds: Floats  # forward pass
    activation_seconds: Floats  # one read of what the forward pass keeps
    unsplit_seconds: Floats  # the same, for the share that the other tensor shards hold
    weight_seconds: Floats  # one byte per parameter, read from memory
    layers: Floats
    tensor_node_seconds: Floats  # forward pass: tensor and expert traffic, within a node
    tensor_network_seconds: Floats
    node_hops: Floats  # forward pass: steps of those collectives
    network_hops: Floats
    pipeline_node_seconds: Floats
    pipeline_network_seconds: Floats
    handovers: Floats  # between stages on different nodes
    handover_hops: Floats  # tensor collectives that wait on such a handover
    # Per pass of 16-bit parameters or gradients around the replicas:
    data_node_seconds: Floats
    data_network_seconds: Floats
    data_hops: Floats
    micro_passes: Floats  # in each micro-batch
    step_passes: Floats  # once per step
    hybrid: Column  # the passes of each micro-batch stay within a node
    sharded: Column
    # Per step:
    slots: Floats  # micro-batches, and the pipeline's bubble
    optimiser_seconds: Floats
    host_parameters: Floats  # updated by the CPUs of one GPU
    host_link_seconds: Floats
    staged_parameters: Floats
    cpus: Floats
    recomputed: Floats
    # Placement:
    node_gpus: Floats
    node_doublings: Floats
    gpu_doublings: Floats
    uneven: Column


def work_of(shape: ModelShape, sequence_length: int, gpu: Gpu, setups: Setups, alone: bool = False) -> Work:
    """With `alone`, one tensor shard runs by itself and sends nothing, as under the profiler."""
    s = setups
    layers = layers_of(shape)
    stages = pipelines(shape, sequence_length, s.pp, s.chunk_layers > 0)
    depth = np.maximum(stages.front.layers, stages.last.layers)
    dense = np.maximum(stages.front.dense, stages.last.dense) / s.tp
    experts = np.maximum(stages.front.experts, stages.last.experts) / s.ep
    held = dense + experts
    tokens = s.micro_batch * sequence_length / s.tp
    stage_tokens = tokens * stages.slowest_share
    flops, memory = gpu.tflops * 1e12, gpu.memory_gb_per_s * 1e9
    activation_seconds = stage_tokens * (layers.activation_bytes.sum() / memory)

    # Seconds per byte. A group that has several members on a node uses all of their network ports.
    sending = 0.0 if alone else 1.0
    node = sending / (gpu.node_gb_per_s * 1e9)
    network = (s.nodes > 1) * np.where(s.across_racks, 1e-9 / gpu.across_racks_gb_per_s, 1e-9 / gpu.rack_gb_per_s)
    latency = np.where(s.across_racks, _ACROSS_RACKS_LATENCY, 1.0)
    stage_gpus, gpus = s.tp * s.dp, s.gpus
    boundary_bytes = 2 * shape.hidden * tokens

    tensor_bytes = 4 * depth * (s.tp - 1) * boundary_bytes  # two all-reduces a layer
    expert_bytes = 2 * shape.experts_per_token * depth * boundary_bytes
    tensor_leaves = s.tp > s.node_gpus
    experts_away = np.maximum(1 - s.node_gpus / s.ep, 0)
    tensor_hops = sending * depth * (s.tp - 1)
    expert_hops = depth * (s.ep > 1)

    chunks = np.where(s.chunk_layers > 0, np.maximum(depth / np.maximum(s.chunk_layers, 1), 1), 1)
    transfers = np.where(s.pp > 1, chunks, 0.0)
    handovers = np.where(s.nodes > 1, transfers * latency, 0.0)

    dense_bytes = 2 * dense * (1 - 1 / s.dp)
    expert_ring_bytes = 2 * experts * (1 - s.ep / stage_gpus)
    # A stage that does not tile its nodes straddles two of them.
    data_leaves = (s.nodes > 1) & (s.node_gpus / stage_gpus % 1 > 0)
    ports = s.replicas_per_node
    offloaded = s.offload_cpus > 0
    gathered = s.sharding >= ZERO3
    shard = (dense + experts * s.ep / s.tp) / s.shards
    return Work(
        matrix_seconds=stage_tokens * ((layers.flops.sum() + 2 * shape.embedding_parameters) / flops),
        attention_seconds=stage_tokens * (layers.attention_flops.sum() * sequence_length / flops),
        activation_seconds=activation_seconds + tokens * (s.pp == 1) * (4 * shape.vocabulary / memory),
        unsplit_seconds=activation_seconds * (s.tp - 1),
        weight_seconds=held / memory,
        layers=depth,
        tensor_node_seconds=(tensor_bytes + expert_bytes * (1 - 1 / s.ep - experts_away)) * node,
        tensor_network_seconds=(tensor_bytes * tensor_leaves / s.node_gpus + expert_bytes * experts_away) * network,
        node_hops=tensor_hops * ~tensor_leaves + expert_hops,
        network_hops=(tensor_hops * tensor_leaves + expert_hops * (experts_away > 0)) * latency,
        pipeline_node_seconds=2 * transfers * boundary_bytes * node,
        pipeline_network_seconds=2 * transfers * boundary_bytes * network,
        handovers=handovers,
        handover_hops=handovers * np.maximum(shape.layers / s.pp, 1) * s.tp * (s.tp > 1),
        data_node_seconds=(dense_bytes + expert_ring_bytes) * node,
        data_network_seconds=(dense_bytes + expert_ring_bytes) * data_leaves * network / ports,
        data_hops=depth * (s.dp - 1) * data_leaves * latency,
        micro_passes=np.where(gathered, 3.0, s.sharding == ZERO2),
        step_passes=np.array([2.0, 2.0, 1.0, 0.0, 2.0])[s.sharding],
        hybrid=s.sharding == HSDP,
        sharded=s.sharding >= ZERO1,
        slots=s.accumulation + (np.maximum(1 / stages.slowest_share, s.pp - 1) - 1) / chunks,
        optimiser_seconds=np.where(s.sharding >= ZERO1, shard * ~offloaded, held) * (28 / memory),
        host_parameters=shard * offloaded,
        host_link_seconds=shard * offloaded * (2 + s.accumulation * (2 + 4 * gathered)) / (gpu.host_gb_per_s * 1e9),
        staged_parameters=held * offloaded,
        cpus=np.maximum(s.offload_cpus, 1),
        recomputed=1.0 * s.checkpointing,
        node_gpus=s.node_gpus,
        node_doublings=np.log2(s.nodes),
        gpu_doublings=sending * np.log2(gpus),
        uneven=s.node_gpus * s.nodes < gpus,
    )
