"""The model of exact.md, letter for letter: a binary for every worker and node. It shares no code with the library.

Instances are plain mappings, with nodes written out and jobs that list their `plans` or name a `profile`.
"""

from collections import Counter

import pyomo.environ as pyo


def plans_of(instance, job):
    return job["plans"] if "plans" in job else instance["profiles"][job["profile"]]


def workers_of(plan):
    return [group for group in plan["workers"] for _ in range(group.get("count", 1))]


def gpus_of(plan):
    return sum(worker["resources"].get("gpu", 0) for worker in workers_of(plan))


def accepts(worker, node):
    types = worker.get("gpu_type")
    return types is None or node.get("gpu_type") in ([types] if isinstance(types, str) else types)


def domain_of(plan, node):
    return {"node": node["name"], "rack": node.get("rack", ""), "cluster": ""}[plan.get("span", "cluster")]


def throughput_value(instance, job, plan, kept):
    smallest = min(plans_of(instance, job), key=lambda each: (gpus_of(each), -each["throughput"]))
    spared = kept * job.get("restart_seconds", 0) / instance.get("horizon_seconds", 1800)
    return (
        job.get("weight", 1)
        * plan["throughput"]
        / job.get("reference_throughput", smallest["throughput"])
        * (1 + spared)
    )


def meets(job, plan):
    return 0 < job.get("min_throughput", 0) <= plan["throughput"]


def is_valid_alone(instance, job, plan, names):
    """Whether the plan may run on these nodes, one per worker, with the cluster otherwise empty."""
    nodes = {node["name"]: node for node in instance["nodes"]}
    if len(names) != len(workers_of(plan)) or not nodes.keys() >= set(names):
        return False
    load = Counter()
    for worker, name in zip(workers_of(plan), names):
        load.update({(name, resource): amount for resource, amount in worker["resources"].items()})
    limits = {tenant["name"]: tenant["max_gpus"] for tenant in instance.get("tenants", ())}
    return (
        all(accepts(worker, nodes[name]) for worker, name in zip(workers_of(plan), names))
        and all(amount <= nodes[name]["resources"].get(r, 0) * (1 + 1e-9) for (name, r), amount in load.items())
        and len({domain_of(plan, nodes[name]) for name in names}) == 1
        and (len(set(names)) == len(names) or not plan.get("distinct_nodes"))
        and gpus_of(plan) <= limits.get(job.get("tenant"), gpus_of(plan))
    )


def keepable_plan(instance, job):
    running = job.get("running", {})
    plan = next((plan for plan in plans_of(instance, job) if plan["name"] == running.get("plan")), None)
    return plan if plan and is_valid_alone(instance, job, plan, running["nodes"]) else None


def exact_model(instance, value=throughput_value):
    """The rules, and the three levels as the expressions `guarantees`, `guarantees_met_now` and `worth`."""
    nodes = {node["name"]: node for node in instance["nodes"]}
    jobs = {job["name"]: job for job in instance["jobs"]}
    plans = {(j, plan["name"]): plan for j, job in jobs.items() for plan in plans_of(instance, job)}
    workers = {(j, p, w): worker for (j, p), plan in plans.items() for w, worker in enumerate(workers_of(plan))}
    kept = {j: plan for j, job in jobs.items() if (plan := keepable_plan(instance, job))}
    resources = sorted({r for worker in workers.values() for r in worker["resources"]})

    m = pyo.ConcreteModel()
    m.x = pyo.Var(list(plans), domain=pyo.Binary)
    m.y = pyo.Var(list(workers), list(nodes), domain=pyo.Binary)
    m.k = pyo.Var(list(kept), domain=pyo.Binary)
    for name in ("one_plan", "all_placed", "gpu_type", "capacity", "span", "distinct", "tenant_limit", "staying"):
        m.add_component(name, pyo.ConstraintList())

    for j, job in jobs.items():
        m.one_plan.add(sum(m.x[j, plan["name"]] for plan in plans_of(instance, job)) <= 1)
    for (j, p, w), worker in workers.items():
        m.all_placed.add(sum(m.y[j, p, w, n] for n in nodes) == m.x[j, p])
        for n, node in nodes.items():
            if not accepts(worker, node):
                m.gpu_type.add(m.y[j, p, w, n] == 0)
    for n, node in nodes.items():
        for r in resources:
            load = [
                worker["resources"][r] * m.y[*key, n] for key, worker in workers.items() if worker["resources"].get(r)
            ]
            if load:
                m.capacity.add(sum(load) <= node["resources"].get(r, 0))
    for (j, p), plan in plans.items():
        ranks = range(len(workers_of(plan)))
        for domain in sorted({domain_of(plan, node) for node in nodes.values()}):
            inside = [n for n, node in nodes.items() if domain_of(plan, node) == domain]
            for w in ranks[1:]:
                m.span.add(sum(m.y[j, p, w, n] for n in inside) == sum(m.y[j, p, 0, n] for n in inside))
        for n in nodes if plan.get("distinct_nodes") else ():
            m.distinct.add(sum(m.y[j, p, w, n] for w in ranks) <= 1)
    for tenant in instance.get("tenants", ()):
        held = [
            gpus_of(plan) * m.x[j, p]
            for (j, p), plan in plans.items()
            if jobs[j].get("tenant") == tenant["name"] and gpus_of(plan)
        ]
        if held:
            m.tenant_limit.add(sum(held) <= tenant["max_gpus"])
    for j, plan in kept.items():
        for w, n in enumerate(jobs[j]["running"]["nodes"]):
            m.staying.add(m.k[j] <= m.y[j, plan["name"], w, n])

    met = {(j, p): jobs[j].get("weight", 1) * m.x[j, p] for (j, p), plan in plans.items() if meets(jobs[j], plan)}
    m.guarantees = pyo.Expression(expr=sum(met.values()))
    m.guarantees_met_now = pyo.Expression(
        expr=sum(term for (j, _), term in met.items() if j in kept and meets(jobs[j], kept[j]))
    )
    m.worth = pyo.Expression(
        expr=sum(value(instance, jobs[j], plan, False) * m.x[j, p] for (j, p), plan in plans.items())
        + sum(
            (value(instance, jobs[j], plan, True) - value(instance, jobs[j], plan, False)) * m.k[j]
            for j, plan in kept.items()
        )
    )
    return m


def optimum(instance, value=throughput_value):
    """The best value of each level, given the levels before it."""
    m, best = exact_model(instance, value), []
    m.floors = pyo.ConstraintList()
    m.goal = pyo.Objective(expr=0, sense=pyo.maximize)
    for level in (m.guarantees, m.guarantees_met_now, m.worth):
        if level.polynomial_degree() == 0:
            best.append(0.0)
            continue
        m.goal.set_value(level)
        pyo.SolverFactory("highs").solve(m, options={"mip_rel_gap": 0, "mip_abs_gap": 1e-9})
        best.append(pyo.value(level))
        m.floors.add(level >= best[-1] - 1e-6)
    return tuple(best)
