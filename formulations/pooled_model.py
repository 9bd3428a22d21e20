"""The pooled relaxation of relaxation.md and its dual, letter for letter, for instances without guarantees.

Every worker must name one GPU type.
"""

from collections import Counter

import pyomo.environ as pyo

from formulations.exact_model import gpus_of, keepable_plan, plans_of, throughput_value, workers_of


def rows_and_options(instance):
    """The capacity b of each row, and each option as its job, its value v and its usage a by row."""
    capacity = Counter({("tenant", tenant["name"]): tenant["max_gpus"] for tenant in instance.get("tenants", ())})
    for node in instance["nodes"]:
        capacity.update({(node["gpu_type"], resource): amount for resource, amount in node["resources"].items()})
    options = []
    for job in instance["jobs"]:
        for plan in plans_of(instance, job):
            usage = Counter({("tenant", job["tenant"]): gpus_of(plan)} if "tenant" in job else {})
            for worker in workers_of(plan):
                usage.update(
                    {(worker["gpu_type"], resource): amount for resource, amount in worker["resources"].items()}
                )
            for kept in (False, True) if plan is keepable_plan(instance, job) else (False,):
                options.append((job["name"], throughput_value(instance, job, plan, kept), usage))
    return {row: capacity[row] for _, _, usage in options for row in usage}, options


def primal_model(instance):
    capacity, options = rows_and_options(instance)
    m = pyo.ConcreteModel()
    m.z = pyo.Var(range(len(options)), domain=pyo.NonNegativeReals)
    m.one_option, m.rows = pyo.ConstraintList(), pyo.ConstraintList()
    for job in instance["jobs"]:
        m.one_option.add(sum(m.z[o] for o, (j, _, _) in enumerate(options) if j == job["name"]) <= 1)
    for row, b in capacity.items():
        m.rows.add(sum(a[row] * m.z[o] for o, (_, _, a) in enumerate(options) if row in a) <= b)
    m.goal = pyo.Objective(expr=sum(v * m.z[o] for o, (_, v, _) in enumerate(options)), sense=pyo.maximize)
    return m


def dual_model(instance):
    capacity, options = rows_and_options(instance)
    m = pyo.ConcreteModel()
    m.price = pyo.Var(list(capacity), domain=pyo.NonNegativeReals)
    m.surplus = pyo.Var([job["name"] for job in instance["jobs"]], domain=pyo.NonNegativeReals)
    m.no_better_option = pyo.ConstraintList()
    for j, v, a in options:
        m.no_better_option.add(m.surplus[j] + sum(amount * m.price[row] for row, amount in a.items()) >= v)
    m.goal = pyo.Objective(expr=sum(b * m.price[row] for row, b in capacity.items()) + sum(m.surplus.values()))
    return m
