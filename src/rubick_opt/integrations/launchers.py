"""A plan as settings of torchrun, Megatron-LM and DeepSpeed. A plan that one of them cannot run is refused."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from rubick_opt.integrations.exporting import MASTER_PORT, configuration, workers
from rubick_opt.performance.quantities import Count
from rubick_opt.performance.strategy import Strategy
from rubick_opt.problem.decision import Assignment
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Plan
from rubick_opt.problem.records import build


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    node: str | None = None  # None for every node


def torchrun_launches(plan: Plan | Assignment, port: int = MASTER_PORT) -> list[Launch]:
    """One launch for each node, with a process for each GPU. Fixed node ranks keep neighbouring ranks close."""
    with_gpus = [group for group in plan.workers if group.resources.get("gpu")]
    if len(sizes := {max(1, int(group.resources["gpu"])) for group in with_gpus}) != 1:
        raise InstanceError("torchrun needs workers with GPUs, and equally many on each")
    (size,) = sizes
    if isinstance(plan, Plan):
        return [Launch(_world(sum(group.count for group in with_gpus), size), {})]
    counts = Counter(node for node, group in workers(plan) if group.resources.get("gpu"))
    if len(set(counts.values())) == 1:
        size, counts = size * max(counts.values()), Counter(list(counts))
    # Where nodes hold unequally many workers, each worker gets an agent and its own part of the job's devices.
    agents = [(node, index) for node, count in counts.items() for index in range(count)]
    launches = []
    for rank, (node, index) in enumerate(agents):
        meeting = [f"--node-rank={rank}", f"--master-addr={agents[0][0]}", f"--master-port={port}"]
        devices = ",".join(map(str, range(index * size, (index + 1) * size)))
        environment = {"CUDA_VISIBLE_DEVICES": devices} if counts[node] > 1 else {}
        launches.append(Launch(_world(len(agents), size) + meeting * (len(agents) > 1), environment, node))
    return launches


def _world(agents: int, processes: int) -> list[str]:
    return ["--standalone"] * (agents == 1) + [f"--nnodes={agents}", f"--nproc-per-node={processes}"]


def megatron_launch(plan: Plan | Assignment) -> Launch:
    """The arguments that state the parallelism. Those of the model, the data and the precision are the user's."""
    s, settings = _strategy(plan), configuration(plan)
    if s.offload_cpus:
        raise InstanceError(f"Megatron-LM does not offload as {s.label} does; export it for DeepSpeed")
    is_fsdp = s.sharding in ("zero2", "zero3", "hsdp")
    length = build(Count | None, settings.get("sequence_length"), "sequence_length")
    options = {
        "tensor-model-parallel-size": s.tp,
        "pipeline-model-parallel-size": s.pp,
        "micro-batch-size": s.micro_batch,
        "global-batch-size": s.global_batch,
        "seq-length": length,
        "sequence-parallel": s.tp > 1 and length is not None and length % s.tp == 0,
        "expert-model-parallel-size": s.ep > 1 and s.ep,
        "expert-tensor-parallel-size": s.tp > 1 and 1,  # it would otherwise split experts too
        "num-layers-per-virtual-pipeline-stage": s.chunk_layers,
        **_uneven_stages(build(tuple[Count, ...], settings.get("stage_layers", ()), "stage_layers")),
        "use-distributed-optimizer": s.sharding != "none",
    }
    if is_fsdp:
        sharded = "optim_grads" if s.sharding == "zero2" else "optim_grads_params"
        options |= {
            "use-megatron-fsdp": True,
            "data-parallel-sharding-strategy": sharded,
            "num-distributed-optimizer-instances": s.sharding == "hsdp" and s.nodes,
            "ckpt-format": "fsdp_dtensor",
        }
    if s.checkpointing:
        options |= {"recompute-granularity": "full", "recompute-method": "uniform", "recompute-num-layers": 1}
    arguments = [f"--{name}" + f"={value}" * (value is not True) for name, value in options.items() if value]
    return Launch(arguments, {"CUDA_DEVICE_MAX_CONNECTIONS": "1"} if s.tp > 1 and not is_fsdp else {})


def _uneven_stages(layers: Sequence[int]) -> dict[str, object]:
    if len(set(layers)) <= 1:
        return {}
    if len(set(layers[1:-1])) <= 1:
        return {"decoder-first-pipeline-num-layers": layers[0], "decoder-last-pipeline-num-layers": layers[-1]}
    return {"pipeline-model-parallel-layout": "E" + "|".join(f"t*{count}" for count in layers) + ",L"}


def deepspeed_config(plan: Plan | Assignment) -> dict[str, Any]:
    """The keys of a DeepSpeed configuration that the plan fixes."""
    s = _strategy(plan)
    if s.pp > 1 or s.ep > 1:
        raise InstanceError(
            f"DeepSpeed sets pipelines and experts in code, not in a file; export {s.label} for Megatron-LM"
        )
    if s.sharding == "hsdp":
        raise InstanceError(f"DeepSpeed has no hybrid sharding; export {s.label} for Megatron-LM")
    zero: dict[str, Any] = {"stage": {"none": 0, "zero1": 1, "zero2": 2, "zero3": 3}[s.sharding]}
    if s.offload_cpus:
        offloaded = ("offload_optimizer", "offload_param") if s.sharding == "zero3" else ("offload_optimizer",)
        zero |= {key: {"device": "cpu", "pin_memory": True} for key in offloaded}
    config = {
        "train_batch_size": s.global_batch,
        "train_micro_batch_size_per_gpu": s.micro_batch,
        "gradient_accumulation_steps": s.accumulation,
        "zero_optimization": zero,
    }
    return config | ({"tensor_parallel": {"autotp_size": s.tp}} if s.tp > 1 else {})


def deepspeed_duties(plan: Plan | Assignment) -> list[str]:
    """What the plan counts on that the configuration cannot switch on."""
    s = _strategy(plan)
    duties = {
        "train in 16 bits, with bf16 or fp16 enabled": True,
        "recompute every layer, as with model.gradient_checkpointing_enable()": s.checkpointing,
    }
    return [duty for duty, applies in duties.items() if applies]


def _strategy(plan: Plan | Assignment) -> Strategy:
    if not (settings := configuration(plan)):
        name = plan.name if isinstance(plan, Plan) else plan.plan
        raise InstanceError(f"the plan {name!r} was not generated from a model's shape, so its parallelism is unknown")
    return build(Strategy, {key: settings[key] for key in Strategy.__struct_fields__ if key in settings}, "metadata")
