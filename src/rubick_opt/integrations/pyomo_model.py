"""The exact model in Pyomo, for constraints of your own and for other solvers."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from rubick_opt.api import solve
from rubick_opt.files import replacing
from rubick_opt.loading import InstanceLike, as_instance
from rubick_opt.objectives.offers import list_offers
from rubick_opt.objectives.values import objective_named
from rubick_opt.problem.decision import Decision, assign, conclude, hold
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.instance import Instance, Job, Node, Plan, WorkerGroup
from rubick_opt.problem.verification import CAPACITY_SLACK, check_decision
from rubick_opt.solver.problem import compile_problem

Key = tuple[Any, ...]


@dataclass(frozen=True)
class _Origin:
    instance: Instance
    objective: str
    plans: dict[Key, tuple[Job, Plan]]
    start_value: dict[Key, float]
    keep_value: dict[Key, float]  # only for jobs that can be kept

    def __deepcopy__(self, _: object) -> "_Origin":
        return self


def to_pyomo(instance: InstanceLike, objective: str = "jct") -> Any:
    """The instance as a Pyomo ConcreteModel, indexed by your own names. Solve it, then call `from_pyomo`.

    For constraints of your own it has the expressions `runs[job, plan]`, `is_running[job]`, `gpus[job]` and
    `workers_on[job, node]`. It has a variable per worker group and node, so it suits clusters of modest size.
    """
    import pyomo.environ as pyo

    origin = _trace(as_instance(instance), objective)
    model = pyo.ConcreteModel("rubick_opt")
    model.origin = origin
    _add_decisions(model, origin)
    _add_placement_rules(model, origin)
    _add_limits(model, origin)
    _add_guarantees(model, origin)
    worth = [value * model.start[key] for key, value in origin.start_value.items()]
    worth += [value * model.keep[key] for key, value in origin.keep_value.items()]
    model.worth = pyo.Objective(expr=pyo.quicksum(worth), sense=pyo.maximize)
    return model


def from_pyomo(model: Any) -> Decision:
    """The verified decision in a solved model. It has no bound: your solver's concerns your constraints."""
    origin: _Origin = model.origin
    if any(variable.value is None for variable in model.start.values()):
        raise InvalidDecisionError("the model holds no solution: solve it first, and check that it is feasible")
    placed: defaultdict[Key, list[tuple[int, str]]] = defaultdict(list)
    for (job_name, plan_name, group, node), variable in model.workers.items():
        placed[job_name, plan_name] += [(group, node)] * round(variable.value or 0)
    assignments, worth = [], []
    for key, (job, plan) in origin.plans.items():
        if round(model.runs[key]()):
            home = _seats(job, plan) if key in origin.keep_value else []
            kept = bool(home) and (bool(round(model.keep[key].value)) or sorted(home) == sorted(placed[key]))
            assignments.append(assign(job, plan, tuple(node for _, node in placed[key]), kept))
            worth.append((origin.keep_value if kept else origin.start_value)[key])
    running = {entry.job for entry in assignments}
    reason = "Left out by the solution of the Pyomo model."
    waiting = [hold(job, "unassigned", reason) for job in origin.instance.jobs if job.name not in running]
    decision = conclude(
        origin.instance,
        assignments,
        waiting,
        objective_name=origin.objective,
        objective=math.fsum(worth),
        bound=None,
        guarantees_proven=False,
        stopped_by="policy",
    )
    check_decision(origin.instance, decision)
    return decision


def write_model(instance: InstanceLike, path: str | os.PathLike[str], objective: str = "jct") -> None:
    """Write the exact model as an MPS or LP file, as the path's ending says."""
    path = Path(path)
    if path.suffix.lower() not in (".mps", ".lp"):
        raise ValueError(f"{path}: expected a name that ends in .mps or .lp")
    model, serial = to_pyomo(instance, objective), count()

    def label(part: Any) -> str:
        # The formats allow few characters, so names that differ only in others need the number.
        return f"{re.sub('[^A-Za-z0-9]+', '_', part.name)[:200].strip('_')}_{next(serial)}"

    with replacing(path) as scratch:
        model.write(str(scratch), format=path.suffix.lower()[1:], io_options={"labeler": label})


def _trace(instance: Instance, objective: str) -> _Origin:
    origin = _Origin(instance, objective, {}, {}, {})
    value_of = objective_named(objective)
    if instance.jobs:
        offers = list_offers(instance)
        values = value_of(offers)
        home = compile_problem(offers, values).home
        for index, listed, kept, value in zip(*(a.tolist() for a in (offers.job, offers.plan, offers.kept, values))):
            job, plan = instance.jobs[index], offers.plans[listed]
            if not kept:
                origin.plans[job.name, plan.name] = job, plan
                origin.start_value[job.name, plan.name] = value
            elif home[index]:
                origin.keep_value[job.name, plan.name] = value
    return origin


def _add_decisions(model: Any, origin: _Origin) -> None:
    import pyomo.environ as pyo

    instance = origin.instance
    most = {
        (*key, index, node.name): 1 if plan.distinct_nodes else group.count
        for key, (_, plan) in origin.plans.items()
        for index, group in enumerate(plan.workers)
        for node in instance.nodes
        if _suits(node, group)
    }
    model.start = pyo.Var(list(origin.plans), domain=pyo.Binary, doc="starts this plan afresh")
    model.keep = pyo.Var(list(origin.keep_value), domain=pyo.Binary, doc="stays as it runs now")
    model.workers = pyo.Var(list(most), domain=pyo.NonNegativeIntegers, bounds=lambda _, *key: (0, most[key]))

    runs = {key: model.start[key] + (model.keep[key] if key in origin.keep_value else 0) for key in origin.plans}
    model.runs = pyo.Expression(list(runs), initialize=runs)
    by_job, gpus, on_node = defaultdict(list), defaultdict(list), defaultdict(list)
    for key, (job, plan) in origin.plans.items():
        by_job[job.name].append(runs[key])
        gpus[job.name].append(plan.gpus * runs[key])
    for job_name, _, node, workers in _occupants(model, origin):
        on_node[job_name, node].append(workers)
    jobs, nodes = [job.name for job in instance.jobs], [node.name for node in instance.nodes]
    model.is_running = pyo.Expression(jobs, rule=lambda _, job: pyo.quicksum(by_job[job]))
    model.gpus = pyo.Expression(jobs, rule=lambda _, job: pyo.quicksum(gpus[job]))
    model.workers_on = pyo.Expression(jobs, nodes, rule=lambda _, *key: pyo.quicksum(on_node.get(key, ())))
    _constrain(model, "one_plan_per_job", {job: model.is_running[job] <= 1 for job in jobs})


def _add_placement_rules(model: Any, origin: _Origin) -> None:
    import pyomo.environ as pyo

    rack = {node.name: node.rack or "" for node in origin.instance.nodes}
    in_domain, on_node = defaultdict[Key, list[Any]](list), defaultdict[Key, list[Any]](list)
    domains = defaultdict[Key, dict[str, None]](dict)
    for (job, name, group, node), variable in model.workers.items():
        plan = origin.plans[job, name][1]
        domain = {"node": node, "rack": rack[node], "cluster": ""}[plan.span]
        domains[job, name][domain] = None
        in_domain[job, name, domain, group].append(variable)
        if plan.distinct_nodes and len(plan.workers) > 1:
            on_node[job, name, node].append(variable)
    places = [(*key, domain) for key, listed in domains.items() for domain in listed]
    model.within = pyo.Var(places, domain=pyo.Binary, doc="starts within this node, rack or cluster")
    one_domain = {
        key: model.start[key] == pyo.quicksum(model.within[*key, domain] for domain in domains[key])
        for key in origin.plans
    }
    all_placed = {
        (*place, index): pyo.quicksum(in_domain[*place, index]) == group.count * model.within[place]
        for place in places
        for index, group in enumerate(origin.plans[place[:2]][1].workers)
    }
    _constrain(model, "one_domain", one_domain)
    _constrain(model, "all_workers_placed", all_placed)
    _constrain(model, "distinct_nodes", {key: pyo.quicksum(workers) <= 1 for key, workers in on_node.items()})


def _add_limits(model: Any, origin: _Origin) -> None:
    import pyomo.environ as pyo

    instance, load, held = origin.instance, defaultdict(list), defaultdict(list)
    capacity = {node.name: node.resources for node in instance.nodes}
    for _, group, node, workers in _occupants(model, origin):
        for resource, amount in group.resources.items():
            if amount:  # as a share of the node, so that no unit upsets a solver's tolerances
                load[node, resource].append(amount / capacity[node][resource] * workers)
    for job in instance.jobs:
        held[job.tenant].append(model.gpus[job.name])
    limits = {tenant.name: tenant.max_gpus for tenant in instance.tenants if tenant.max_gpus is not None}
    _constrain(model, "node_capacity", {key: pyo.quicksum(shares) <= 1 for key, shares in load.items()})
    _constrain(model, "tenant_limit", {name: pyo.quicksum(held[name]) <= limits[name] for name in limits if held[name]})


def _add_guarantees(model: Any, origin: _Origin) -> None:
    """As much weight of guarantees as `solve` meets: of all of them, and of those that are met now."""
    import pyomo.environ as pyo

    meeting = {
        key: job
        for key, (job, plan) in origin.plans.items()
        if job.weight and plan.throughput >= (job.min_throughput or math.inf)
    }
    floors = {}
    if meeting:
        achieved = {(entry.job, entry.plan) for entry in solve(origin.instance, origin.objective).assignments}
        met_now = {key[0] for key in meeting if key in origin.keep_value}
        unit = max(job.weight for job in meeting.values())
        for name, keys in (("all", list(meeting)), ("met_now", [key for key in meeting if key[0] in met_now])):
            if floor := sum(meeting[key].weight / unit for key in keys if key in achieved):
                floors[name] = pyo.quicksum(meeting[key].weight / unit * model.runs[key] for key in keys) >= floor
    _constrain(model, "guarantees", floors)


def _constrain(model: Any, name: str, rows: dict[Any, Any]) -> None:
    import pyomo.environ as pyo

    model.add_component(name, pyo.Constraint(list(rows), rule=rows))


def _occupants(model: Any, origin: _Origin) -> Iterator[tuple[str, WorkerGroup, str, Any]]:
    """A job, one of its groups, a node, and how many of that group's workers are on it."""
    for (job, plan, group, node), variable in model.workers.items():
        yield job, origin.plans[job, plan][1].workers[group], node, variable
    for key in origin.keep_value:
        for (group, node), workers in Counter(_seats(*origin.plans[key])).items():
            yield key[0], origin.plans[key][1].workers[group], node, workers * model.keep[key]


def _seats(job: Job, plan: Plan) -> list[tuple[int, str]]:
    groups = [index for index, group in enumerate(plan.workers) for _ in range(group.count)]
    return list(zip(groups, job.running.nodes if job.running else ()))


def _suits(node: Node, group: WorkerGroup) -> bool:
    return (group.gpu_type is None or node.gpu_type in group.gpu_types) and all(
        amount <= node.resources.get(name, 0) * (1 + CAPACITY_SLACK) for name, amount in group.resources.items()
    )
