"""Made-up days of a shared cluster, for benchmarks.operations. Sizes and numbers of jobs follow the cluster's GPUs."""

import math
from collections.abc import Callable
from random import Random
from statistics import fmean
from typing import NamedTuple

from rubick_opt import load
from rubick_opt.simulation import Trace

MINUTE, HOUR, DAY = 60, 3600, 86_400
GPUS_PER_NODE, NODES_PER_RACK, RACKS = 8, 4, 8
GPUS_PER_RACK = GPUS_PER_NODE * NODES_PER_RACK
GANG = "gang"  # begins the names of the large jobs, whose delay is reported apart


class Request(NamedTuple):
    submit_seconds: float
    gpus: int
    seconds: float
    kind: str
    tenant: str | None = None
    user: str | None = None
    is_elastic: bool = False


class Kind(NamedTuple):
    name: str
    share: float  # of a stream's jobs
    gpus: tuple[int, ...]
    median_seconds: float


KINDS = (
    Kind("trial", 0.55, (1, 1, 2, 4), 20 * MINUTE),
    Kind("tuning", 0.35, (2, 4, 8), 2 * HOUR),
    Kind("training", 0.10, (8, 16), 7 * HOUR),
)
LOG_DEVIATION, LONGEST_MEDIANS = 0.7, 3


def stream(rng, busy_gpus, seconds, tenant=None, users=(None,), elastic_share=0.0):
    """Poisson arrivals of all kinds, which ask for about `busy_gpus` at a time. The first user submits the most."""
    gpu_seconds = math.exp(LOG_DEVIATION**2 / 2) * sum(k.share * fmean(k.gpus) * k.median_seconds for k in KINDS)
    requests, now = [], 0.0
    while (now := now + rng.expovariate(busy_gpus / gpu_seconds)) < seconds:
        (kind,) = rng.choices(KINDS, [each.share for each in KINDS])
        (user,) = rng.choices(users, [0.5**rank for rank in range(len(users))])
        length = kind.median_seconds * min(rng.lognormvariate(0, LOG_DEVIATION), LONGEST_MEDIANS)
        is_elastic = kind.name != "trial" and rng.random() < elastic_share
        requests.append(Request(now, rng.choice(kind.gpus), length, kind.name, tenant, user, is_elastic))
    return requests


def search(rng, jobs, gpus, mean_seconds, start_seconds=0.0, tenant=None, user=None):
    """A hyperparameter search: a script submits alike jobs, two seconds apart."""
    return [
        Request(start_seconds + 2 * i, gpus, mean_seconds * rng.triangular(0.5, 1.5), "search", tenant, user)
        for i in range(jobs)
    ]


def large_gangs(rng, sizes, seconds, tenant=None):
    """One in each equal part of the time, after the first."""
    part_seconds = seconds / (len(sizes) + 1)
    return [
        Request((i + rng.random()) * part_seconds, gpus, rng.uniform(5, 10) * HOUR, GANG, tenant)
        for i, gpus in enumerate(rng.sample(sizes, len(sizes)), 1)
    ]


def alike(rng, gpus):
    """A queue of alike jobs, which fill the cluster four times."""
    return [], search(rng, gpus, 4, 6 * HOUR)


def mix(rng, gpus):
    """Short and long jobs ask for half as much again as the cluster has."""
    return [], stream(rng, 1.5 * gpus, 1.25 * DAY)


def gangs(rng, gpus):
    """Gangs of a quarter to a half of the cluster, in a stream of small jobs."""
    sizes = [gpus * eighths // 8 for eighths in (2, 2, 3, 4, 4)]
    return [], stream(rng, 0.75 * gpus, 2 * DAY) + large_gangs(rng, sizes, 2 * DAY)


def flood(rng, gpus):
    """Three teams have equal shares. Two work steadily, and the third submits a day's work for half the cluster."""
    tenants = [{"name": name, "share": 1} for name in ("steady-1", "steady-2", "flooding")]
    steady = [each for tenant in tenants[:2] for each in stream(rng, 0.35 * gpus, 1.25 * DAY, tenant["name"])]
    return tenants, steady + search(rng, gpus, 2, 6 * HOUR, 2 * HOUR, "flooding")


def teams(rng, gpus):
    """Four teams own seven eighths of the cluster. They have unequal shares, several users and some elastic jobs."""
    eighth, seconds = gpus // 8, 2 * DAY
    tenants = [
        {"name": "foundation", "quota": 3 * eighth, "share": 3},
        {"name": "product", "quota": 2 * eighth, "share": 2},
        {"name": "robotics", "quota": eighth, "share": 1},
        {"name": "students", "quota": eighth, "share": 0.5},
    ]
    requests = large_gangs(rng, [eighths * eighth for eighths in (2, 2, 3, 4)], seconds, "foundation")
    for name, eighths in (("foundation", 0.5), ("product", 2.5), ("robotics", 1.5), ("students", 1.5)):
        users = [f"{name}-{i}" for i in range(3)]
        requests += stream(rng, eighths * eighth, seconds, name, users, elastic_share=0.3)
    return tenants, requests + search(rng, gpus // 2, 2, 3 * HOUR, 0.75 * DAY, "students", "students-2")


class Scenario(NamedTuple):
    draw: Callable[[Random, int], tuple[list[dict], list[Request]]]
    node_failure_seconds: float | None = None


SCENARIOS = {
    "alike": Scenario(alike),
    "mix": Scenario(mix),
    "gangs": Scenario(gangs),
    "flood": Scenario(flood),
    "teams": Scenario(teams, node_failure_seconds=10 * DAY),
}


def trace_of(scenario, seed, racks=RACKS):
    rng = Random(f"{scenario}/{seed}")
    tenants, requests = SCENARIOS[scenario].draw(rng, racks * GPUS_PER_RACK)
    requests.sort(key=lambda each: each.submit_seconds)
    nodes = [
        {"name": f"rack{i}", "rack": f"rack{i}", "count": NODES_PER_RACK, "resources": {"gpu": GPUS_PER_NODE}}
        for i in range(racks)
    ]
    jobs = [job_of(rng, each, number) for number, each in enumerate(requests)]
    instance = load({"nodes": nodes, "tenants": tenants, "jobs": jobs})
    return Trace(instance, [each.submit_seconds for each in requests], f"{scenario}, seed {seed}")


def job_of(rng, request, number):
    """It has plans of its own, since a shared profile would give away its kind, and so its likely length."""
    sizes = [request.gpus // 2, request.gpus, request.gpus * 2] if request.is_elastic else [request.gpus]
    plans = [plan_of(gpus, throughput=(gpus / request.gpus) ** 0.85) for gpus in sizes]
    # Owners ask for whole hours, with room to spare even on the slowest plan.
    limit_hours = math.ceil(request.seconds / plans[0]["throughput"] * rng.uniform(1.2, 3) / HOUR)
    return {
        "name": f"{request.kind}-{number}",
        "tenant": request.tenant,
        "user": request.user,
        "plans": plans,
        "requested_plan": f"{request.gpus}-gpus",
        "remaining_work": request.seconds,
        "restart_seconds": 45 + 4 * request.gpus,
        "time_limit_seconds": limit_hours * HOUR,
    }


def plan_of(gpus, throughput):
    each = math.gcd(gpus, GPUS_PER_NODE)
    workers = [{"count": gpus // each, "resources": {"gpu": each}}]
    return {"name": f"{gpus}-gpus", "throughput": throughput, "workers": workers}
