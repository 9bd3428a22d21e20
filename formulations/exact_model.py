"""The model of exact.md, letter for letter: a binary for every worker and node. It shares no code with the library.

Instances are plain mappings, with nodes written out and jobs that list their `plans` or name a `profile`. What
admission settles is data to this model: a job may have a `hold`, or be `void` if its guarantee is not in force, and
the instance may have `caps` and be `admitted`. quota_model.py checks those results. A plan may list the only `hosts`
that it starts on.
"""

import math
from collections import Counter
from itertools import product

import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import NoFeasibleSolutionError


def plans_of(instance, job):
    return job["plans"] if "plans" in job else instance["profiles"][job["profile"]]


def workers_of(plan):
    return [group for group in plan["workers"] for _ in range(group.get("count", 1))]


def gpus_of(plan):
    return sum(worker["resources"].get("gpu", 0) for worker in workers_of(plan))


def accepts(worker, node):
    types = worker.get("gpu_type")
    return types is None or node.get("gpu_type") in ([types] if isinstance(types, str) else types)


def domain_of(instance, plan, node):
    return domain_at(instance, plan.get("span", "cluster"), node)


def domain_at(instance, span, node):
    levels = instance.get("topology", ["rack"])
    if span in ("node", "cluster"):
        return node["name"] if span == "node" else ""
    names = node.get("topology", {}) | {"rack": node.get("rack", "")}
    return "/".join(names.get(level, "") for level in levels[levels.index(span) :])


def capacity_of(node, resource):
    left = max(0, node["resources"].get(resource, 0) - node.get("used", {}).get(resource, 0))
    return math.floor(left) if resource == "gpu" else left


def nodes_restrict(instance, resource):
    """They do not if a limit names it and none of them lists it."""
    is_limited = any(limit.get("resource") == resource for limit in instance.get("limits", ()))
    return resource == "gpu" or not is_limited or any(resource in node["resources"] for node in instance["nodes"])


def counts_in(limit, job):
    return job["name"] in limit.get("jobs", [job["name"]])


def limit_loads(instance, job, plan, names):
    """What the job takes on these nodes from the instance's `limits`, by a limit's position and a domain."""
    nodes, loads = {node["name"]: node for node in instance["nodes"]}, Counter()
    for i, limit in enumerate(instance.get("limits", ())):
        for worker, name in zip(workers_of(plan), names) if counts_in(limit, job) else ():
            key = i, domain_at(instance, limit.get("per", "cluster"), nodes[name])
            loads[key] = loads[key] + worker["resources"].get(limit["resource"], 0) if "resource" in limit else 1
    return loads


def within_limits(instance, loads):
    return all(amount <= instance["limits"][i]["at_most"] * (1 + 1e-9) for (i, _), amount in loads.items())


def segments_of(plan):
    """The level of each, and the positions of its workers in the plan."""
    first = 0
    for group in plan["workers"]:
        end = first + group.get("count", 1)
        if segment := group.get("segment"):
            for start in range(first, end, segment["workers"]):
                yield segment["span"], range(start, start + segment["workers"])
        first = end


def lineage_of(instance, job):
    tenants, name, line = {each["name"]: each for each in instance.get("tenants", ())}, job.get("tenant"), []
    while name:
        line.append(tenants[name])
        name = tenants[name].get("parent")
    return line


def quota_of(instance, tenant):
    """By GPU type, with None for any."""
    quota = tenant.get("quota")
    if quota is not None:
        return quota if isinstance(quota, dict) else {None: quota}
    total = {}
    for child in (each for each in instance["tenants"] if each.get("parent") == tenant["name"]):
        total |= {key: total.get(key, 0) + gpus for key, gpus in quota_of(instance, child).items()}
    return total


def gpus_held(instance, job):
    """Before the round: by GPU type, and under None in all."""
    running, types = job.get("running", {}), {node["name"]: node.get("gpu_type") for node in instance["nodes"]}
    plan, held = (
        next((each for each in plans_of(instance, job) if each["name"] == running.get("plan")), None),
        Counter(),
    )
    for worker, name in zip(workers_of(plan), running["nodes"]) if plan else ():
        held.update(dict.fromkeys({None, types.get(name)}, worker["resources"].get("gpu", 0)))
    return held


def limits_of(instance, job):
    """A name, the GPU type or None, and the most, of each limit over the job. One named ("jobs", ...) counts jobs."""
    lineage = lineage_of(instance, job)
    for tenant in lineage:
        if "max_gpus" in tenant:
            yield ("gpus", tenant["name"]), None, tenant["max_gpus"]
        if "max_jobs" in tenant:
            yield ("jobs", tenant["name"]), None, tenant["max_jobs"]
        extras = tenant.get("borrowing_limit", {})
        for gpu_type, extra in (extras if isinstance(extras, dict) else dict.fromkeys(tenant["quota"], extras)).items():
            yield ("gpus", tenant["name"]), gpu_type, tenant["quota"].get(gpu_type, 0) + extra

    def held_by(jobs, gpu_type=None):
        return sum(gpus_held(instance, each)[gpu_type] for each in jobs)

    for tenant in lineage if job.get("disruption", "any") != "any" else ():
        quota = quota_of(instance, tenant)
        peers = [
            j for j in instance["jobs"] if j.get("disruption", "any") != "any" and tenant in lineage_of(instance, j)
        ]
        types = {node.get("gpu_type") for node in instance["nodes"]}
        owned = {None: sum(quota.values())} if None in quota else {name: quota.get(name, 0) for name in types}
        for gpu_type, gpus in owned.items() if quota else ():
            yield ("protected", tenant["name"]), gpu_type, max(gpus, held_by(peers, gpu_type))
    for lender in (each for each in instance.get("tenants", ()) if "lending_limit" in each and each not in lineage):
        own = [each for each in instance["jobs"] if lender in lineage_of(instance, each)]
        supply = sum(capacity_of(node, "gpu") for node in instance["nodes"])
        kept = min(lender["quota"] - lender["lending_limit"], supply)
        if held_by(own) < kept:
            yield ("lent", lender["name"]), None, max(supply - kept, held_by(instance["jobs"]) - held_by(own))
    for index, (names, counts, gpu_type, most) in enumerate(instance.get("caps", ())):
        if job["name"] in names:
            yield (counts, index), gpu_type, most


def charge(limit, plan, worker, node):
    """What one worker of the plan takes from the limit on this node."""
    if limit[0][0] == "jobs":
        return 1 / len(workers_of(plan))
    return worker["resources"].get("gpu", 0) * (limit[1] in (None, node.get("gpu_type")))


def protection_of(job):
    running = job.get("running")
    if running and running.get("elapsed_seconds", 0) < job.get("min_run_seconds", 0):
        return "none"
    return job.get("disruption", "any") if running else "any"


def is_resumable(job):
    return "restart_seconds" in job or "since_checkpoint_seconds" in job.get("running", {})


def must_leave(instance, job):
    """Whether maintenance takes its nodes within the horizon, and before its time limit ends it."""
    running = job["running"]
    left = job.get("restart_seconds", 0) + job.get("time_limit_seconds", math.inf) - running.get("elapsed_seconds", 0)
    return (
        is_resumable(job)
        and protection_of(job) == "any"
        and any(
            "job" not in each
            and each.get("starts_in_seconds", 0) < left
            and each.get("starts_in_seconds", 0) <= instance.get("horizon_seconds", 1800)
            and set(each["nodes"]) & set(running["nodes"])
            for each in instance.get("reservations", ())
        )
    )


def may_start_on(instance, job, plan, node):
    ends = job.get("restart_seconds", 0) + job.get("time_limit_seconds", math.inf)
    is_exposed = job.get("disruption", "any") == "any" and not (job.get("min_run_seconds") or job.get("min_throughput"))
    return (
        not job.get("held")
        and node["name"] in plan.get("hosts", [node["name"]])
        and not node.get("cordoned")
        and set(node.get("taints", ())) <= set(job.get("tolerations", ()))
        and all(node.get("labels", {}).get(key) == value for key, value in job.get("node_selector", {}).items())
        and all(
            each.get("job") == job["name"]
            or job["name"] in each.get("open_to", ())
            or ends <= each.get("starts_in_seconds", 0)
            or (is_exposed and job.get("priority", 0) < each.get("open_below_priority", -math.inf))
            for each in instance.get("reservations", ())
            if node["name"] in each["nodes"]
        )
    )


def spared_of(instance, job):
    seconds = job.get("restart_seconds", 0) + job.get("running", {}).get("since_checkpoint_seconds", 0)
    return seconds / instance.get("horizon_seconds", 1800)


def throughput_value(instance, job, plan, kept):
    smallest = min(plans_of(instance, job), key=lambda each: (gpus_of(each), -each["throughput"]))
    speed = plan["throughput"] / job.get("reference_throughput", smallest["throughput"])
    return job.get("weight", 1) * speed * (1 + kept * spared_of(instance, job))


def is_valid_alone(instance, job, plan, names):
    """Whether the plan fits on these nodes, one per worker, with the cluster otherwise empty."""
    nodes = {node["name"]: node for node in instance["nodes"]}
    if len(names) != len(workers_of(plan)) or not nodes.keys() >= set(names):
        return False
    load, held = Counter(), Counter()
    limits = list(limits_of(instance | {"caps": ()}, job))
    for worker, name in zip(workers_of(plan), names):
        load.update({(name, resource): amount for resource, amount in worker["resources"].items()})
        held.update({limit: charge(limit, plan, worker, nodes[name]) for limit in limits})
    return (
        all(accepts(worker, nodes[name]) for worker, name in zip(workers_of(plan), names))
        and all(
            amount <= capacity_of(nodes[name], r) * (1 + 1e-9)
            for (name, r), amount in load.items()
            if nodes_restrict(instance, r)
        )
        and within_limits(instance, limit_loads(instance, job, plan, names))
        and all(len({domain_at(instance, span, nodes[names[w]]) for w in own}) == 1 for span, own in segments_of(plan))
        and len({domain_of(instance, plan, nodes[name]) for name in names}) == 1
        and (len(set(names)) == len(names) or not plan.get("distinct_nodes"))
        and all(total <= limit[2] + 1e-9 for limit, total in held.items())
    )


def keepable_plan(instance, job):
    running = job.get("running", {})
    plan = next((plan for plan in plans_of(instance, job) if plan["name"] == running.get("plan")), None)
    if not plan or not is_valid_alone(instance, job, plan, running["nodes"]) or must_leave(instance, job):
        return None
    nodes, load = {node["name"]: node for node in instance["nodes"]}, Counter()
    for worker, name, devices in zip(workers_of(plan), running["nodes"], running.get("devices", ())):
        load.update({(name, index): min(worker["resources"]["gpu"], 1) for index in devices})
    return (
        plan if all(k < capacity_of(nodes[n], "gpu") and total <= 1 + 1e-9 for (n, k), total in load.items()) else None
    )


def level_terms(instance, job, plan, kept):
    """What running a plan adds to each level before the objective. The levels sort in their order."""
    weight, protection = job.get("weight", 1), protection_of(job)
    hold, honouring = job.get("hold", (0, ()))

    def meets(plan):
        return bool(plan) and 0 < job.get("min_throughput", 0) <= plan["throughput"] and not job.get("void")

    priority = job.get("priority", 0)
    has_class = priority > min(each.get("priority", 0) for each in instance["jobs"]) and not instance.get("admitted")
    return {
        (0, "protections"): protection == "resize" or (protection == "none" and kept),
        (1, "kept"): kept,
        (2, "guarantees"): weight * meets(plan),
        (3, "guarantees met now"): weight * (meets(plan) and meets(keepable_plan(instance, job))),
        (4, "holds"): hold * ((plan["name"], bool(kept)) in honouring),
        (5, (-priority, "running" not in job)): weight * has_class,
    }


def must_keep(instance):
    """More kept jobs than this count for nothing on their level."""
    return max(0, sum("running" in job for job in instance["jobs"]) - instance.get("max_disturbed_jobs", math.inf))


def exact_model(instance, value=throughput_value):
    """Returns the model, and its levels in order, the objective last."""
    nodes = {node["name"]: node for node in instance["nodes"]}
    jobs = {job["name"]: job for job in instance["jobs"]}
    plans = {(j, plan["name"]): plan for j, job in jobs.items() for plan in plans_of(instance, job)}
    workers = {(j, p, w): worker for (j, p), plan in plans.items() for w, worker in enumerate(workers_of(plan))}
    gpus = {key: worker["resources"].get("gpu", 0) for key, worker in workers.items()}
    kept = {j: plan for j, job in jobs.items() if (plan := keepable_plan(instance, job))}
    tells_devices_apart = any(g % 1 for g in gpus.values()) or any("devices" in jobs[j]["running"] for j in kept)
    devices = [(n, d) for n, node in nodes.items() for d in range(capacity_of(node, "gpu")) if tells_devices_apart]

    m = pyo.ConcreteModel()
    m.x = pyo.Var(list(plans), domain=pyo.Binary)
    m.y = pyo.Var(list(workers), list(nodes), domain=pyo.Binary)
    m.u = pyo.Var([(*key, *device) for key in workers for device in devices], domain=pyo.Binary)
    m.k = pyo.Var(list(plans), domain=pyo.Binary)
    m.z = pyo.VarList(domain=pyo.Binary)
    m.kept = pyo.Var(bounds=(0, must_keep(instance)))

    def add(family, row):
        if not hasattr(m, family):
            m.add_component(family, pyo.ConstraintList())
        if row is not True:
            getattr(m, family).add(row)

    def domains_at(span):
        """The names of the nodes in each."""
        domains = sorted({domain_at(instance, span, node) for node in nodes.values()})
        return [[n for n, node in nodes.items() if domain_at(instance, span, node) == each] for each in domains]

    for j, job in jobs.items():
        add("one_plan", sum(m.x[j, plan["name"]] for plan in plans_of(instance, job)) <= 1)
    for (j, p, w), worker in workers.items():
        add("all_placed", sum(m.y[j, p, w, n] for n in nodes) == m.x[j, p])
        for n, node in nodes.items():
            if not accepts(worker, node):
                add("gpu_type", m.y[j, p, w, n] == 0)
            if not may_start_on(instance, jobs[j], plans[j, p], node):
                add("access", m.y[j, p, w, n] <= m.k[j, p])
            if tells_devices_apart:
                taken = sum(m.u[j, p, w, *device] for device in devices if device[0] == n)
                add("has_devices", taken == math.ceil(gpus[j, p, w]) * m.y[j, p, w, n])
    for n, node in nodes.items():
        for r in sorted({r for worker in workers.values() for r in worker["resources"]}):
            load = sum(worker["resources"].get(r, 0) * m.y[*key, n] for key, worker in workers.items())
            if nodes_restrict(instance, r):
                add("capacity", load <= capacity_of(node, r))
    for device in devices:
        add("device_capacity", sum(min(gpus[key], 1) * m.u[*key, *device] for key in workers) <= 1)

    for (j, p), plan in plans.items():
        listed = workers_of(plan)
        for span, (first, *others) in segments_of(plan):
            for inside, w in product(domains_at(span), others):
                add("segment", sum(m.y[j, p, w, n] - m.y[j, p, first, n] for n in inside) == 0)
        for inside in domains_at(plan.get("span", "cluster")):
            for w in range(1, len(listed)):
                add("span", sum(m.y[j, p, w, n] - m.y[j, p, 0, n] for n in inside) == 0)
        for n in nodes if plan.get("distinct_nodes") else ():
            add("distinct", sum(m.y[j, p, w, n] for w in range(len(listed))) <= 1)
        if any(gpu_type for _, gpu_type, _ in limits_of(instance, jobs[j])):
            for w in (w for w in range(1, len(listed)) if listed[w] is listed[w - 1] and gpus[j, p, w]):
                for gpu_type in sorted({node["gpu_type"] for node in nodes.values()}):
                    of_type = [n for n, node in nodes.items() if node["gpu_type"] == gpu_type]
                    add("one_type", sum(m.y[j, p, w, n] - m.y[j, p, w - 1, n] for n in of_type) <= m.k[j, p])
        if kept.get(j) is not plan:
            add("staying", m.k[j, p] == 0)
            continue
        running = jobs[j]["running"]
        for w, n in enumerate(running["nodes"]):
            add("staying", m.k[j, p] <= m.y[j, p, w, n])
            for d in running["devices"][w] if "devices" in running else ():
                add("staying", m.k[j, p] <= m.u[j, p, w, n, d])

    held = {}
    for key in workers:
        for limit in limits_of(instance, jobs[key[0]]):
            terms = [charge(limit, plans[key[:2]], workers[key], node) * m.y[*key, n] for n, node in nodes.items()]
            held[limit] = held.get(limit, 0) + sum(terms)
    for limit, total in held.items():
        add("tenant_limit", total <= limit[2] + 1e-7)

    for limit in instance.get("limits", ()):
        counted = [key for key in workers if counts_in(limit, jobs[key[0]])]
        for inside in domains_at(limit.get("per", "cluster")):
            there = {key: sum(m.y[*key, n] for n in inside) for key in counted}
            if "resource" in limit:
                total = sum(workers[key]["resources"].get(limit["resource"], 0) * there[key] for key in counted)
            else:
                touches = {j: m.z.add() for j in jobs if counts_in(limit, jobs[j])}
                for key in counted:
                    add("touching", there[key] <= touches[key[0]])
                total = sum(touches.values())
            add("limit", total <= limit["at_most"] + 1e-7)

    levels = {}
    for (j, p), plan in plans.items():
        moved, stayed = (
            level_terms(instance, jobs[j], plan, k) | {(6, "worth"): value(instance, jobs[j], plan, k)}
            for k in (False, True)
        )
        for level in moved:
            levels[level] = (
                levels.get(level, 0) + 1.0 * moved[level] * m.x[j, p] + 1.0 * (stayed[level] - moved[level]) * m.k[j, p]
            )
    add("count_kept", m.kept <= levels[1, "kept"])
    return m, [m.kept if level == (1, "kept") else levels[level] for level in sorted(levels)]


def optimum(instance, value=throughput_value):
    """The best value of each level, given the levels before it."""
    m, levels = exact_model(instance, value)
    m.floors, m.goal, best = pyo.ConstraintList(), pyo.Objective(expr=0, sense=pyo.maximize), []
    for level in levels:
        m.goal.set_value(level)
        options = {"mip_rel_gap": 0, "mip_abs_gap": 1e-9}
        try:
            pyo.SolverFactory("highs").solve(m, options=options)
        except NoFeasibleSolutionError:  # the last solution is one, so presolve has erred
            pyo.SolverFactory("highs").solve(m, options=options | {"presolve": "off"})
        best.append(pyo.value(level))
        m.floors.add(level >= best[-1] - 1e-6)
    return tuple(best)
