"""Small builders, random instances, and brute force. Nothing here calls the library."""

import copy
import math
from collections import Counter
from itertools import combinations_with_replacement, product
from pathlib import Path

from hypothesis import strategies as st

from formulations.exact_model import (
    gpus_of,
    is_valid_alone,
    keepable_plan,
    meets,
    plans_of,
    throughput_value,
    workers_of,
)

ROOT = Path(__file__).parent.parent


def node(name, gpu=8, gpu_type="A100", rack=None, **resources):
    return {"name": name, "gpu_type": gpu_type, "resources": {"gpu": gpu, **resources}} | (
        {"rack": rack} if rack else {}
    )


def plan(name, gpu, throughput=1, count=1, **rules):
    return {"name": name, "throughput": throughput, "workers": [{"count": count, "resources": {"gpu": gpu}}], **rules}


def job(name, gpu, on=None, count=1, **fields):
    """A job with one plan, `p`, that runs on the nodes `on`."""
    running = {"running": {"plan": "p", "nodes": on}} if on else {}
    return {"name": name, "plans": [plan("p", gpu, count=count)], **running, **fields}


def actions(decision):
    return {entry.job: entry.action for entry in (*decision.assignments, *decision.waiting)}


def jct_value(instance, job, plan, kept):
    """The formula in docs/objectives.md."""
    horizon = instance.get("horizon_seconds", 1800)
    fastest = max(each["throughput"] for each in plans_of(instance, job))
    remaining = job.get("remaining_work", job.get("done_work", 0) + horizon / 30 * fastest)
    delay = job.get("restart_seconds", 0)
    if kept:
        delay = min(delay, job["running"].get("ready_in_seconds", 0))
    return job.get("weight", 1) / math.sqrt(1 + (delay + remaining / plan["throughput"]) / (horizon / 3))


VALUES = {"throughput": throughput_value, "jct": jct_value}


def random_instance(rng, most_nodes=3, most_jobs=4, most_workers=3):
    """Every field in use, with running jobs that may overfill their nodes or name what is gone."""
    nodes = [
        node(
            f"n{i}",
            rng.choice((0, 2, 3, 4, 4, 8)),
            rng.choice("AAB"),
            rng.choice((None, "r", "s")),
            cpu=rng.choice((4, 8, 16.5)),
        )
        for i in range(rng.randint(1, most_nodes))
    ]

    def some_plan(name):
        groups = [
            {
                "count": count,
                "resources": {"gpu": rng.choice((0, 1, 1, 2, 2, 3, 4)), "cpu": rng.choice((0, 1, 2, 2.5, 6))},
                **rng.choice(({}, {}, {"gpu_type": "A"}, {"gpu_type": "B"}, {"gpu_type": ["A", "C"]})),
            }
            for count in rng.choice(((1,), (1,), (2,), (most_workers,), (1, 1), (most_workers - 1, 1)))
        ]
        span = rng.choice(("cluster", "cluster", "rack", "node"))
        throughput = rng.choice((1, 2, 3, round(rng.uniform(0.5, 4), 3)))
        return {
            "name": name,
            "throughput": throughput,
            "workers": groups,
            "span": span,
            "distinct_nodes": rng.random() < 0.2,
        }

    instance = {"nodes": nodes, "tenants": [{"name": "t", "max_gpus": rng.randint(0, 4 * len(nodes))}], "jobs": []}
    guaranteed = rng.choice((0, 0.3, 0.8))
    for i in range(rng.randint(1, most_jobs)):
        if instance["jobs"] and rng.random() < 0.2:
            twin = copy.deepcopy(rng.choice(instance["jobs"]))
            instance["jobs"].append(twin | {"name": f"j{i}"})
            continue
        plans = [some_plan(f"p{k}") for k in range(rng.randint(1, 3))]
        entry = {
            "name": f"j{i}",
            "plans": plans,
            "weight": rng.choice((0, 1, 1, 1, 2, 3.7)),
            "restart_seconds": rng.choice((0, 90, 900)),
        }
        entry |= rng.choice(({}, {"tenant": "t"})) | rng.choice(({}, {"remaining_work": 900}, {"done_work": 5000}))
        if rng.random() < guaranteed:
            entry["min_throughput"] = rng.choice(plans)["throughput"]
        if rng.random() < 0.6:
            running = rng.choice(plans)
            tries = [[rng.choice(nodes)["name"] for _ in workers_of(running)] for _ in range(12)]
            names = next((each for each in tries if is_valid_alone(instance, entry, running, each)), tries[0])
            entry["running"] = {"plan": running["name"], "nodes": names, "ready_in_seconds": rng.choice((0, 0, 200))}
            entry["running"] |= rng.choice([{}] * 20 + [{"plan": "gone"}, {"nodes": ["gone"]}])
        instance["jobs"].append(entry)
    return instance


def instances(**sizes):
    return st.randoms(use_true_random=True).map(lambda rng: random_instance(rng, **sizes))


# A placement maps the names of the jobs that run to their plan and nodes.


def placement_of(instance, decision):
    jobs = {each["name"]: each for each in instance["jobs"]}
    return {
        entry.job: (next(p for p in plans_of(instance, jobs[entry.job]) if p["name"] == entry.plan), list(entry.nodes))
        for entry in decision.assignments
    }


def home_of(instance, job):
    plan = keepable_plan(instance, job)
    return plan and (plan, job["running"]["nodes"])


def seats_for(instance, job):
    """Every plan and placement that is valid for the job alone, with its present one in the order of `running`."""
    names = [each["name"] for each in instance["nodes"]]
    home = home_of(instance, job)
    seats = [home] if home else []
    for plan in plans_of(instance, job):
        for parts in product(
            *(combinations_with_replacement(names, group.get("count", 1)) for group in plan["workers"])
        ):
            nodes = [name for part in parts for name in part]
            if is_valid_alone(instance, job, plan, nodes):
                seats.append((plan, nodes))
    return seats


def fits_together(instance, placement):
    load, held = Counter(), Counter()
    for each in instance["jobs"]:
        if each["name"] in placement:
            plan, nodes = placement[each["name"]]
            held[each.get("tenant")] += gpus_of(plan)
            for worker, name in zip(workers_of(plan), nodes):
                load.update({(name, resource): amount for resource, amount in worker["resources"].items()})
    capacity = {each["name"]: each["resources"] for each in instance["nodes"]}
    return all(amount <= capacity[name].get(r, 0) * (1 + 1e-9) for (name, r), amount in load.items()) and all(
        held[tenant["name"]] <= tenant["max_gpus"] for tenant in instance.get("tenants", ())
    )


def rank_of(instance, placement, value):
    """The weight of guarantees met, that of those which were met before, and the objective."""
    levels = [0.0, 0.0, 0.0]
    for each in instance["jobs"]:
        if each["name"] in placement:
            plan, home = placement[each["name"]][0], home_of(instance, each)
            levels[0] += each.get("weight", 1) * meets(each, plan)
            levels[1] += each.get("weight", 1) * (meets(each, plan) and bool(home) and meets(each, home[0]))
            levels[2] += value(instance, each, plan, placement[each["name"]] == home)
    return tuple(round(level, 9) for level in levels)


def brute_force(instance, value):
    seats = [(each["name"], seats_for(instance, each)) for each in instance["jobs"]]

    def best(placement, rest):
        if not rest:
            return rank_of(instance, placement, value)
        name, choices = rest[0]
        larger = (placement | {name: seat} for seat in choices)
        return max(best(each, rest[1:]) for each in (placement, *(p for p in larger if fits_together(instance, p))))

    return best({}, seats)


def applied(instance, decision):
    """The next round's instance, if nothing else changes."""
    seats = {entry.job: entry for entry in decision.assignments}
    jobs = [{key: value for key, value in each.items() if key != "running"} for each in instance["jobs"]]
    for each in jobs:
        if entry := seats.get(each["name"]):
            each["running"] = {"plan": entry.plan, "nodes": list(entry.nodes)}
    return instance | {"jobs": jobs}
