"""What quotas promise, as stated in exact.md. It shares no code with the library, and takes nothing from the solver.

Instances are plain mappings, as for the exact model.
"""

import math
from collections import Counter
from itertools import chain, combinations

import pyomo.environ as pyo

from formulations.exact_model import (
    accepts,
    exact_model,
    gpus_held,
    gpus_of,
    is_valid_alone,
    keepable_plan,
    lineage_of,
    may_start_on,
    plans_of,
    protection_of,
    quota_of,
    workers_of,
)


def covers(quota, charges):
    """Hall's condition: the charges that only some types may pay never exceed the quota for those types."""
    types = set().union(*(payers for payers, _ in charges))
    subsets = chain.from_iterable(combinations(types, size) for size in range(len(types) + 1))
    return all(
        sum(gpus for payers, gpus in charges if payers <= set(subset))
        <= quota.get(None, 0) + sum(quota.get(name, 0) for name in subset if name) + 1e-9
        for subset in subsets
    )


def void_guarantees(instance):
    """The names of the jobs whose guarantee no quota covers. Every plan must have one worker."""
    jobs = [job for job in instance["jobs"] if job.get("min_throughput") or protection_of(job) != "any"]
    charged, void = {}, set()

    def turn(job):
        order = protection_of(job) == "any", not job.get("min_throughput"), -job.get("priority", 0)
        return *order, "running" not in job, -job.get("age_seconds", 0), job["name"]

    for job in sorted(jobs, key=turn):
        owners = {each["name"]: quota for each in lineage_of(instance, job) if (quota := quota_of(instance, each))}
        for charge in _charges(instance, job):
            if all(covers(quota, [*charged.get(name, ()), charge]) for name, quota in owners.items()):
                charged |= {name: [*charged.get(name, ()), charge] for name in owners}
                break
        else:
            void.update([job["name"]] if owners and job.get("min_throughput") else [])
    return void


def _charges(instance, job):
    """The types that may pay and the GPUs, the fewest first, and last those of its present placement."""
    promise, home = job.get("min_throughput", 0), keepable_plan(instance, job)
    plans = [plan for plan in plans_of(instance, job) if plan["throughput"] >= promise]
    types = set()
    for gpus in sorted(set(map(gpus_of, plans))) if not (home and protection_of(job) == "none") else ():
        types = types | {
            node.get("gpu_type")
            for plan in plans
            for node in instance["nodes"]
            if gpus_of(plan) == gpus
            and accepts(workers_of(plan)[0], node)
            and may_start_on(instance, job, plan, node)
            and is_valid_alone(instance, job, plan, [node["name"]])
        }
        if types:
            yield types, gpus
    if home and (home["throughput"] >= promise or protection_of(job) == "none"):
        yield set(gpus_held(instance, job)) - {None}, gpus_of(home)


def could_reclaim(instance, name):
    """Whether the waiting job can start within its tenant's quota, by stopping only jobs on borrowed GPUs.

    No other job starts or moves, and no tenant ends up with less of its quota. Tenants have no parents.
    """
    nodes, jobs = {node["name"]: node for node in instance["nodes"]}, {job["name"]: job for job in instance["jobs"]}
    m, _ = exact_model(instance)
    m.rules = pyo.ConstraintList()
    before, after = Counter(), Counter()
    for (j, p), chosen in m.x.items():
        if j != name:
            m.rules.add(chosen == m.k[j, p])
            is_safe = protection_of(jobs[j]) != "any" or jobs[j].get("tenant") == jobs[name]["tenant"]
            if is_safe and (keepable_plan(instance, jobs[j]) or {}).get("name") == p:
                m.rules.add(chosen == 1)
    for (j, p, w, n), placed in m.y.items():
        plan = next(plan for plan in plans_of(instance, jobs[j]) if plan["name"] == p)
        for key in (None, nodes[n]["gpu_type"]):
            after[jobs[j].get("tenant"), key] += workers_of(plan)[w]["resources"]["gpu"] * placed
    for job in jobs.values():
        before.update({(job.get("tenant"), key): gpus for key, gpus in gpus_held(instance, job).items()})
    types = {node["gpu_type"] for node in nodes.values()}
    for tenant in instance["tenants"]:
        quota = quota_of(instance, tenant)
        for key in [None] if None in quota or not quota else types:
            held, owned = after[tenant["name"], key], quota.get(key, 0)
            if isinstance(held, int):
                continue
            if tenant["name"] == jobs[name]["tenant"]:
                m.rules.add(held <= max(owned, before[tenant["name"], key]))
            else:
                m.rules.add(held >= min(owned, before[tenant["name"], key]))
    m.goal = pyo.Objective(expr=sum(chosen for (j, _), chosen in m.x.items() if j == name), sense=pyo.maximize)
    pyo.SolverFactory("highs").solve(m, options={"presolve": "off"})
    return math.isclose(pyo.value(m.goal), 1, abs_tol=1e-6)
