"""Instances built to hurt the solver. Each is a generated one with a twist.

python -m instances.hurtful FAMILY GPUS [--jobs N] [--seed S] > round.json
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from instances.generate import generate, main


@dataclass(frozen=True)
class Hurtful:
    about: str
    base: str
    twist: Callable = lambda instance, rng: None
    objective: str = "throughput"


def hurtful(family, gpus, jobs=None, seed=0):
    instance = generate(HURTFUL[family].base, gpus, jobs, seed)
    HURTFUL[family].twist(instance, random.Random(f"{family} {seed}"))
    return instance


def _scarce_memory(instance, rng):
    for node in instance["nodes"]:
        node["resources"]["memory_gb"] //= 5
    _stop_overflow(instance)


def _irregular_needs(instance, rng):
    for plans in instance["profiles"].values():
        per_gpu = {"cpu": rng.uniform(6, 26), "memory_gb": rng.uniform(50, 240)}
        for group in (group for plan in plans for group in plan["workers"]):
            needs = group["resources"]
            needs |= {name: round(amount * needs["gpu"], 2) for name, amount in per_gpu.items()}
    _stop_overflow(instance)


def _scarce_network(instance, rng):
    _irregular_needs(instance, rng)
    for node in instance["nodes"]:
        node["resources"]["network_gbps"] = rng.choice((20, 30)) * node["resources"]["gpu"]
    for plans in instance["profiles"].values():
        per_gpu = rng.choice((10, 15, 25, 40))
        for needs in (group["resources"] for plan in plans for group in plan["workers"]):
            needs["network_gbps"] = per_gpu * needs["gpu"]
    _stop_overflow(instance)


def _unlike_nodes(instance, rng):
    for room in (node["resources"] for node in instance["nodes"]):
        room["gpu"] -= rng.random() < 0.2
        room |= {name: round(room[name] * rng.uniform(0.3, 1), 2) for name in ("cpu", "memory_gb")}
    _stop_overflow(instance)


def _overfill_with_guarantees(instance, rng):
    for job in instance["jobs"]:
        if "min_throughput" not in job and rng.random() < 0.9:
            job["min_throughput"] = rng.choice(instance["profiles"][job["profile"]])["throughput"]


def _overfill_with_classes(instance, rng):
    for job in instance["jobs"]:
        job["priority"] = rng.choices((0, 1, 2), (2, 4, 4))[0]


def _hide_a_packing(instance, rng):
    """Cut each node into guaranteed jobs that take all of its GPUs but one, at most, and nine tenths of its CPUs."""
    _unlike_nodes(instance, rng)
    for job in instance["jobs"]:
        job.pop("min_throughput", None)
    for node in instance["nodes"]:
        sizes, room = [], node["resources"]
        while (left := room["gpu"] - sum(sizes)) > 1:
            sizes.append(rng.randint(1, min(left, 5)))
        appetites = [gpus * rng.uniform(0.3, 1) for gpus in sizes]
        for gpus, appetite in zip(sizes, appetites):
            cpus = round(0.9 * room["cpu"] * appetite / sum(appetites), 2)
            workers = [{"gpu_type": node["gpu_type"], "resources": {"gpu": gpus, "cpu": cpus}}]
            _add_job(instance, f"piece-{len(instance['jobs'])}", workers, min_throughput=1)


def _add_giant(instance, rng):
    sizes = Counter((node["gpu_type"], node["resources"]["gpu"]) for node in instance["nodes"])
    workers = [{"count": n, "gpu_type": kind, "resources": {"gpu": gpus}} for (kind, gpus), n in sizes.items()]
    for job in instance["jobs"]:
        job.pop("min_throughput", None)
    # That is about what the other jobs are worth together, so neither choice is plain.
    weight = round(sum(n * gpus for (_, gpus), n in sizes.items()) * rng.uniform(0.8, 1.8))
    _add_job(instance, "giant", workers, weight=weight)


def _lose_a_rack(instance, rng):
    lost = rng.choice(instance["nodes"])["rack"]
    instance["nodes"] = [node for node in instance["nodes"] if node["rack"] != lost]


def _pin_to_nodes(instance, rng):
    for node in instance["nodes"]:
        node["labels"] = {"host": node["name"]}
    for job in instance["jobs"]:
        if rng.random() < 0.7:
            hosts = job["running"]["nodes"] if "running" in job else [rng.choice(instance["nodes"])["name"]]
            job["node_selector"] = {"host": hosts[0]}


def _allow_few_moves(instance, rng):
    instance["max_disturbed_jobs"] = sum("running" in job for job in instance["jobs"]) // 10


def _vary_prices(instance, rng):
    for node in instance["nodes"]:
        node["price_per_hour"] = round(node["resources"]["gpu"] * rng.uniform(1, 4), 2)


def _vary_prices_and_halve_the_load(instance, rng):
    _vary_prices(instance, rng)
    gpus, kept = sum(node["resources"]["gpu"] for node in instance["nodes"]) / 2, []
    for job in instance["jobs"]:
        workers = instance["profiles"][job["profile"]][0]["workers"]
        if (needed := sum(group["count"] * group["resources"]["gpu"] for group in workers)) <= gpus:
            gpus -= needed
            kept.append(job)
    instance["jobs"] = kept


def _add_job(instance, name, workers, **fields):
    instance["profiles"][name] = [{"name": "only", "throughput": 1, "workers": workers}]
    instance["jobs"].append({"name": name, "profile": name, **fields})


def _stop_overflow(instance):
    """Running jobs that their nodes no longer hold go back to the queue."""
    free = {node["name"]: Counter(node["resources"]) for node in instance["nodes"]}
    for job in (job for job in instance["jobs"] if "running" in job):
        (node,), plans = job["running"]["nodes"], instance["profiles"][job["profile"]]
        need = Counter(next(p for p in plans if p["name"] == job["running"]["plan"])["workers"][0]["resources"])
        if need <= free[node]:
            free[node] -= need
        else:
            del job["running"]
            job.pop("min_throughput", None)


HURTFUL = {
    "odd-nodes": Hurtful("worker sizes do not divide the nodes", "odd-nodes"),
    "unlike-nodes": Hurtful("every node is different", "elastic", _unlike_nodes),
    "tight-cpus": Hurtful("CPUs run out before GPUs", "tight-cpus"),
    "tight-memory": Hurtful("memory runs out before GPUs", "gangs", _scarce_memory),
    "irregular": Hurtful("CPUs and memory both run short, in odd amounts", "elastic", _irregular_needs),
    "network": Hurtful("the network runs short as well", "elastic", _scarce_network),
    "ties": Hurtful("all values are equal", "ties"),
    "guarantees": Hurtful("nearly every running job is guaranteed", "guarantees"),
    "overpromised": Hurtful("guarantees alone overfill the cluster", "gangs", _overfill_with_guarantees),
    "jigsaw": Hurtful("guarantees just fit on unlike nodes", "elastic", _hide_a_packing),
    "classes": Hurtful("higher priorities alone overfill the cluster", "gangs", _overfill_with_classes),
    "giant": Hurtful("one job is the size of the cluster", "gangs", _add_giant),
    "lost-rack": Hurtful("a rack of guaranteed jobs is gone", "guarantees", _lose_a_rack),
    "few-moves": Hurtful("a tenth of the running jobs may be disturbed", "gangs", _allow_few_moves),
    "pinned": Hurtful("most jobs select one node by its name", "elastic", _pin_to_nodes),
    "prices": Hurtful("like nodes differ in price", "gangs", _vary_prices, "cost"),
    "spare-prices": Hurtful("the same, with half of them spare", "gangs", _vary_prices_and_halve_the_load, "cost"),
}

if __name__ == "__main__":
    main(__doc__, HURTFUL, hurtful)
