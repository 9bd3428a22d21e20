"""Write a large, seeded instance to standard output.

    python -m instances.generate FAMILY GPUS [--jobs N] [--seed S] > round.json

Speeds follow Amdahl's law with drawn constants. They exercise the solver and describe no real GPU.
"""

import argparse
import json
import random
from collections import Counter
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Machine:
    gpu_type: str
    gpus: int
    speed: float
    nodes_per_rack: int


@dataclass(frozen=True)
class Family:
    about: str
    machines: tuple[Machine, ...] = (
        Machine("fast", 8, 2.5, 8),
        Machine("medium", 8, 1.0, 8),
        Machine("slow", 4, 0.45, 12),
    )
    elastic: bool = False
    cpus_per_gpu: int = 14  # on the nodes; workers take 2 to 12
    guaranteed: float = 0.15  # the share of running jobs
    mixed: bool = False
    tied: bool = False
    ruled: bool = False


_GANGS = Family("jobs run at one or two sizes, and large ones are worth more")
_ELASTIC = Family("jobs run at many sizes", elastic=True)
_ODD = (Machine("fast", 7, 2.5, 5), Machine("medium", 10, 1.0, 6), Machine("slow", 5, 0.45, 9))
FAMILIES = {
    "elastic": _ELASTIC,
    "gangs": _GANGS,
    "odd-nodes": replace(_GANGS, about="worker sizes do not divide the nodes", machines=_ODD),
    "tight-cpus": replace(_ELASTIC, about="CPUs run out before GPUs", cpus_per_gpu=5),
    "mixed-gangs": replace(_GANGS, about="gangs span GPU types and have parameter servers", mixed=True),
    "guarantees": replace(_GANGS, about="nearly every running job is guaranteed", guaranteed=0.9),
    "ties": replace(_ELASTIC, about="every GPU is worth the same to every job", tied=True, guaranteed=0),
    "rules": replace(_ELASTIC, about="the elastic family under all of the operators' rules", ruled=True),
}
PLAIN_FAMILIES = [name for name, family in FAMILIES.items() if not family.ruled]
_SIZES = (1, 2, 3, 4, 6, 8, 16, 32, 64)
_TEAMS = ("red", "green", "blue", "grey")


def generate(family, gpus, jobs=None, seed=0):
    """An instance as plain data. About 80% of its GPUs are in use at the start, by scattered small jobs."""
    spec, rng = FAMILIES[family], random.Random(f"{family.replace('rules', 'elastic')} {seed}")
    jobs = gpus // (2 if spec.elastic else 3) if jobs is None else jobs
    nodes = [
        {
            "name": f"{machine.gpu_type}-{i}",
            "gpu_type": machine.gpu_type,
            "rack": f"{machine.gpu_type}-{i // machine.nodes_per_rack}",
            "resources": {
                "gpu": machine.gpus,
                "cpu": spec.cpus_per_gpu * machine.gpus,
                "memory_gb": 128 * machine.gpus,
            },
        }
        for machine in spec.machines
        for i in range(max(1, round(gpus / len(spec.machines) / machine.gpus)))
    ]
    profiles = {f"model-{i}": _plans(spec, rng) for i in range(min(max(jobs, 1), 250))}
    listed = [
        _job(f"job-{i}", name, profiles[name], spec, rng) for i, name in enumerate(rng.choices(list(profiles), k=jobs))
    ]
    tenants = [{"name": name, "max_gpus": gpus // 3 + 8} for name in _TEAMS]
    _scatter(listed, profiles, nodes, gpus // 3, spec, rng)
    instance = {"version": 1, "nodes": nodes, "tenants": tenants, "profiles": profiles, "jobs": listed}
    return with_rules(instance, rng) if spec.ruled else instance


def with_rules(instance, rng):
    """Add every rule to an instance, each for a fair share of its nodes or jobs."""
    nodes, jobs = instance["nodes"], instance["jobs"]
    supply = Counter()
    for i, node in enumerate(nodes):
        supply[node["gpu_type"]] += node["resources"]["gpu"]
        node["topology"] = {"spine": f"{node['gpu_type']}-{int(node['rack'].split('-')[-1]) // 4}"}
        node["labels"] = {"network": "infiniband" if i // 32 % 2 else "ethernet"}
        node |= rng.choices(({}, {"cordoned": True}, {"taints": ["spot"]}, {"used": {"cpu": 4}}), (91, 2, 4, 3))[0]
    for plan in (plan for plans in instance["profiles"].values() for plan in plans if plan["name"].endswith("spread")):
        plan["span"] = rng.choice(("spine", "cluster"))
    instance["profiles"]["notebook"] = [
        {
            "name": f"{share}-{name}",
            "throughput": share**0.5,
            "workers": [{"gpu_type": name, "resources": {"gpu": share, "cpu": 2}}],
        }
        for share in (0.25, 0.5)
        for name in supply
    ]
    for job in jobs:
        job["priority"] = rng.choices((0, 1, 2), (6, 3, 1))[0]
        job["time_limit_seconds"] = rng.choice((3600, 86400))
        job |= rng.choices(({}, {"tolerations": ["spot"]}, {"node_selector": {"network": "infiniband"}}), (8, 1, 1))[0]
        if "running" in job:
            job["running"] |= {"elapsed_seconds": rng.randrange(3600), "since_checkpoint_seconds": rng.randrange(300)}
            job |= {"disruption": rng.choices(("any", "resize", "none"), (8, 1, 1))[0], "min_run_seconds": 120}
        else:
            job |= rng.choices(({}, {"held": True}, {"profile": "notebook", "reference_throughput": 8}), (90, 2, 8))[0]
    quota = {name: gpus // 8 for name, gpus in supply.items()}
    teams = [
        team | {"parent": f"unit-{i % 2}", "quota": quota, "borrowing_limit": supply.total() // 12}
        for i, team in enumerate(instance["tenants"])
    ]
    maintenance = {
        "name": "maintenance",
        "nodes": [node["name"] for node in nodes[: len(nodes) // 50]],
        "starts_in_seconds": 7200,
    }
    return instance | {
        "topology": ["rack", "spine"],
        "tenants": [*teams, *({"name": f"unit-{i}", "max_gpus": supply.total() * 6 // 10} for i in range(2))],
        "reservations": [maintenance],
        "max_disturbed_jobs": sum("running" in job for job in jobs) // 2,
    }


def _plans(spec, rng):
    if spec.elastic:
        sizes = _SIZES[rng.choice((0, 0, 0, 1, 3)) : rng.randint(4, len(_SIZES))]
    else:
        first = rng.choices(range(len(_SIZES)), (7, 5, 2, 4, 2, 3, 2, 1, 1))[0]
        sizes = _SIZES[first : first + rng.randint(1, 2)]
    serial, cpus, memory_gb = rng.uniform(0.005, 0.08), rng.choice((2, 4, 6, 8, 12)), rng.choice((16, 32, 64))

    def group(machine, each, count=1):
        resources = {"gpu": each, "cpu": cpus * each, "memory_gb": memory_gb * each}
        return {"count": count, "gpu_type": machine.gpu_type, "resources": resources}

    def plan(name, speed, workers, **rules):
        gpus = _gpus({"workers": workers})
        throughput = gpus if spec.tied else round(speed * gpus / (1 + serial * (gpus - 1)), 4)
        return {"name": name, "throughput": throughput, "workers": workers, **rules}

    plans = []
    for machine in spec.machines:
        speed = machine.speed * rng.uniform(0.7, 1.3)
        for size in sizes:
            each = max(n for n in range(1, machine.gpus + 1) if size % n == 0)
            name, workers = f"{size}x{machine.gpu_type}", [group(machine, each, size // each)]
            if size == each:
                plans.append(plan(name, speed, workers))
                continue
            plans.append(plan(f"{name}-rack", speed * 0.9, workers, span="rack"))
            plans.append(plan(f"{name}-spread", speed * 0.75, workers))
            if spec.mixed:
                other = rng.choice([each for each in spec.machines if each != machine])
                workers = [*workers, group(other, 4, 2), {"count": 2, "resources": {"cpu": 8, "memory_gb": 64}}]
                plans.append(plan(f"{name}-mixed", speed * 0.72, workers, distinct_nodes=rng.random() < 0.5))
    return plans


def _job(name, profile, plans, spec, rng):
    worth = 1 if spec.elastic else _gpus(plans[0]) ** 1.05
    return {
        "name": name,
        "tenant": rng.choices(_TEAMS, (5, 3, 2, 2))[0],
        "profile": profile,
        "weight": 1 if spec.tied else round(worth * rng.lognormvariate(0, 0.5), 3),
        "reference_throughput": 1 if spec.tied else max(plan["throughput"] for plan in plans),
        "restart_seconds": rng.choice((20, 60, 120, 240)),
    }


def _scatter(jobs, profiles, nodes, team_gpus, spec, rng):
    free = {node["name"]: Counter(node["resources"]) for node in nodes}
    by_type = {m.gpu_type: [node["name"] for node in nodes if node["gpu_type"] == m.gpu_type] for m in spec.machines}
    target, held = 0.8 * sum(room["gpu"] for room in free.values()), Counter()
    for job in jobs:
        small = [plan for plan in profiles[job["profile"]] if len(plan["workers"]) == plan["workers"][0]["count"] == 1]
        if not small or held.total() >= target or held[job["tenant"]] >= team_gpus:
            continue
        plan = rng.choice(small)
        need = Counter(plan["workers"][0]["resources"])
        tried = rng.choices(by_type[plan["workers"][0]["gpu_type"]], k=12)
        if node := next((name for name in tried if need <= free[name]), None):
            free[node] -= need
            held[job["tenant"]] += need["gpu"]
            job["running"] = {"plan": plan["name"], "nodes": [node]}
            if rng.random() < spec.guaranteed:
                job["min_throughput"] = plan["throughput"]


def _gpus(plan):
    return sum(group["count"] * group["resources"].get("gpu", 0) for group in plan["workers"])


def main(description, families, make):
    listed = "\n".join(f"  {name:12} {family.about}" for name, family in families.items())
    parser = argparse.ArgumentParser(
        description=description, epilog=listed, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("family", choices=families)
    parser.add_argument("gpus", type=int)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    print(json.dumps(make(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main(__doc__, FAMILIES, generate)
