"""Slurm's nodes, and what is in use on them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from rubick_opt.integrations.importing.snapshot import Amounts, Host, Notes, natural
from rubick_opt.integrations.slurm.records import Record, Records, by_name
from rubick_opt.integrations.slurm.syntax import Gres, gigabytes, gres_list, tres_gpus, whole
from rubick_opt.reading import placed

SHARED = ("shard", "mps")  # parts of a GPU, which Slurm then gives to no job whole

# Any other state or flag closes the node, so that one which a later release adds does too.
_OPEN = {
    *("IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED", "RESERVED", "CLOUD", "POWERED_DOWN", "POWERING_UP"),
    *("POWER", "POWER_UP", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "~", "#", "-"),
}


@dataclass(frozen=True)
class Machine:
    """What only Slurm's importer needs to know of a node."""

    host: Host
    gres_type: str | None  # as jobs name it
    is_mixed: bool  # whether it has other GPUs too
    partitions: Collection[str] | None
    features: Collection[str]
    is_reserved: bool
    knows_gpus: bool  # whether the node says how many are in use
    cpus_in_use: float | None


def read_machines(records: Records, notes: Notes) -> dict[str, Machine]:
    nodes = by_name(records["node"], "NodeName", "CPUTot", "CPUAlloc", "Gres")
    summaries = {name: each for name, each in _joined(records["summary"]).items() if name not in nodes}
    if summaries:
        notes.add("sinfo says little of each node's CPUs and memory; `scontrol -d show node` is exact")
    machines = {}
    for name, record in sorted((nodes | summaries).items(), key=lambda each: natural(each[0])):
        record.require("State", "Gres")
        with placed(record.place):
            machines[name] = _machine(record, notes)
    # A cluster that does not schedule memory allocates none, or leaves RealMemory at 1.
    hosts = [machine.host for machine in machines.values()]
    busy = [host for host in hosts if host.in_use.get("cpu")]
    kinds = [each["SelectTypeParameters"] for each in records["config"] if each["SelectTypeParameters"]]
    ignores_memory = (
        "MEMORY" not in kinds[0].upper() if kinds else busy and not any(h.in_use["memory_gb"] for h in busy)
    )
    if ignores_memory or all(host.resources.get("memory_gb", 0) < 0.001 for host in hosts):
        for host in hosts:
            host.resources.pop("memory_gb", None)
    return machines


def _joined(rows: Sequence[Record]) -> dict[str, Record]:
    """sinfo gives a node once for each of its partitions."""
    partitions: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        partitions[row["NodeName"]].update(filter(None, row["Partitions"].split(",")))
    return {
        name: replace(row, fields={**row.fields, "Partitions": ",".join(partitions[name])}) if partitions[name] else row
        for name, row in by_name(rows, "NodeName").items()
    }


def _machine(record: Record, notes: Notes) -> Machine:
    name, present = record["NodeName"], gres_list(record["Gres"])
    states = set(re.findall(r"\w+|[^\w+]", record["State"].upper()))
    features = [each for each in (record["ActiveFeatures"] or record["Features"]).split(",") if each]
    by_type = Counter[str | None]()
    for each in present:
        by_type[each.type] += int(each.count) if each.name == "gpu" else 0
    gres_type, gpus = max(by_type.items(), key=lambda each: each[1], default=(None, 0))
    if len(+by_type) > 1:
        others = (f"{name} {gpu_type}" for gpu_type in +by_type if gpu_type != gres_type)
        notes.skip("GPUs", "on a node that has more of another type", *others)
    cpus = whole(record["CPUEfctv"]) or whole(record["CPUTot"])
    memory_gb = max(0.0, gigabytes(record["RealMemory"]) - gigabytes(record["MemSpecLimit"]))
    stated = {"gpu": gpus, "cpu": cpus, "memory_gb": memory_gb} | other_gres(present)
    is_idle = "IDLE" in states
    cpus_in_use = whole(record["CPUAlloc"]) if "CPUAlloc" in record.fields else 0 if is_idle else None
    gpus_in_use = 0 if is_idle and not record["GresUsed"] else _gpus_in_use(record, present, gres_type)
    in_use = {"gpu": gpus_in_use or 0, "cpu": cpus_in_use or 0, "memory_gb": gigabytes(record["AllocMem"])}
    if "ALLOCATED" in states:  # it takes no more work, whatever the counts say
        in_use |= {"cpu": cpus} if cpus else {"gpu": gpus}
    host = Host(
        name,
        {resource: float(amount) for resource, amount in stated.items() if amount},
        in_use | other_gres(gres_list(record["GresUsed"])),
        (gres_type or _type_by_features(name, features, gpus, cpus, notes)) if gpus else None,
        cordoned=not states <= _OPEN or not states,
        threads_per_core=whole(record["ThreadsPerCore"]) or 1,
    )
    partitions = record["Partitions"].split(",") if record.kind == "node" or record["Partitions"] else None
    return Machine(
        host,
        gres_type,
        len(+by_type) > 1,
        partitions,
        features,
        "RESERVED" in states,
        gpus_in_use is not None,
        cpus_in_use,
    )


def other_gres(items: Sequence[Gres]) -> Amounts:
    amounts: defaultdict[str, float] = defaultdict(float)
    for each in items:
        if each.name not in ("gpu", *SHARED):
            amounts[f"gres/{each.name}"] += each.count
    return dict(amounts)


def count_gpus(items: Sequence[Gres], gres_type: str | None) -> float:
    return sum(each.count for each in items if each.name == "gpu" and each.type in (gres_type, None))


def _gpus_in_use(record: Record, present: Sequence[Gres], gres_type: str | None) -> float | None:
    if record["GresUsed"] not in ("", "N/A"):
        used = gres_list(record["GresUsed"])
        shared = [each for each in used if each.name in SHARED and each.count]
        # Later releases list the shares taken of each device, as in shard:3(0/4,3/4).
        busy = (len(re.findall(r"\b[1-9]\d*/", each.detail)) or each.count for each in shared)
        return count_gpus(used, gres_type) + sum(busy)
    if tres_gpus(record["CfgTRES"]) and not any(each.name in SHARED for each in present):
        return (tres_gpus(record["AllocTRES"]) or (0,))[0]
    return None


def _type_by_features(node: str, features: Sequence[str], gpus: int, cpus: int, notes: Notes) -> str:
    """Where GRES has no type, a feature often names the GPU. Failing that, only nodes of one build count as alike."""
    if feature := max(filter(_names_gpu, sorted(features)), key=len, default=None):
        return feature
    notes.add("nodes that name no GPU type that we know, taken as alike if their GPUs, CPUs and features are", node)
    return "-".join([f"unknown-{gpus}gpu-{cpus}cpu", *sorted(features)])


@lru_cache(4096)
def _names_gpu(feature: str) -> bool:
    from rubick_opt.performance.hardware import CPU, UnknownGpuError, find_gpu

    try:
        return find_gpu(feature) is not CPU
    except UnknownGpuError:
        return False


def close_unexplained(machines: Mapping[str, Machine], explained_cpus: Mapping[str, float], notes: Notes) -> None:
    """Where a node does not say how many GPUs are in use, work that we do not know may hold them all."""
    for name, machine in machines.items():
        is_explained = machine.cpus_in_use is not None and machine.cpus_in_use <= explained_cpus.get(name, 0) + 1e-6
        if machine.host.gpu_type and not machine.knows_gpus and not is_explained:
            machine.host.in_use["gpu"] = machine.host.resources["gpu"]
            notes.add("busy nodes taken as full, as only `scontrol -d show node` says which GPUs are in use", name)
