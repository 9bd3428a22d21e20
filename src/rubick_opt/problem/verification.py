"""Check a decision against its instance. This shares no logic with the solver, so that it can catch its faults."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rubick_opt.problem.decision import OPTIMAL_GAP, Assignment, Decision, relative_gap
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.instance import Instance, Job, Node, Plan

CAPACITY_SLACK = 1e-9  # relative; lets three times 0.1 fit in 0.3


def check_decision(instance: Instance, decision: Decision) -> None:
    """Raise InvalidDecisionError at the first broken rule or false statement."""
    jobs = {job.name: job for job in instance.jobs}
    nodes = {node.name: node for node in instance.nodes}
    _check_listed_once(jobs, [entry.job for entry in decision.assignments] + [entry.job for entry in decision.waiting])
    used: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    held: defaultdict[str | None, float] = defaultdict(float)
    worth = []
    for entry in decision.assignments:
        job = jobs[entry.job]
        plans = instance.plans_of(job)
        for plan in plans:
            if plan.name == entry.plan:
                break
        else:
            raise InvalidDecisionError(f"job {job.name!r} has no plan {entry.plan!r}")
        held[job.tenant] += _check_placement(entry, plan, nodes, used)
        _check_action(entry, job, plan)
        if decision.objective_name == "throughput":
            spared = job.restart_seconds / instance.horizon_seconds if entry.action == "keep" else 0
            reference = job.reference_throughput or min(plans, key=_size_then_speed).throughput
            worth.append(job.weight * plan.throughput / reference * (1 + spared))
    for waiting in decision.waiting:
        if (waiting.action == "preempt") != (jobs[waiting.job].running is not None):
            raise InvalidDecisionError(f"job {waiting.job!r}: the action is not {waiting.action!r}")
    _check_limits(instance, nodes, used, held)
    _check_report(instance, decision, math.fsum(worth))


def _check_listed_once(jobs: Mapping[str, Job], listed: Sequence[str]) -> None:
    if len(listed) != len(jobs) or jobs.keys() != set(listed):
        times = Counter(listed)
        name = next(name for name in (*listed, *jobs) if times[name] != (name in jobs))
        fault = f"is listed {times[name]} times, not once" if name in jobs else "is not in the instance"
        raise InvalidDecisionError(f"job {name!r} {fault}")


def _check_placement(
    entry: Assignment, plan: Plan, nodes: Mapping[str, Node], used: Mapping[str, defaultdict[str, float]]
) -> float:
    """Add the job's workers to `used`, and return the GPUs that they hold."""
    first, gpus = 0, 0.0
    for group in plan.workers:
        types = group.gpu_type
        for name in entry.nodes[first : first + group.count]:
            if name not in nodes:
                raise InvalidDecisionError(f"job {entry.job!r} is on {name!r}, which is not a node")
            found = nodes[name].gpu_type
            if types is not None and found != types and (isinstance(types, str) or found not in types):
                raise InvalidDecisionError(f"job {entry.job!r} needs GPU type {types!r}, but {name!r} has {found!r}")
            for resource, amount in group.resources.items():
                used[resource][name] += amount
        first += group.count
        gpus += group.count * group.resources.get("gpu", 0)
    if first != len(entry.nodes):
        raise InvalidDecisionError(f"job {entry.job!r} has {first} workers, but {len(entry.nodes)} nodes are named")
    if first > 1:
        hosts = set(entry.nodes)
        if plan.distinct_nodes and len(hosts) < first:
            raise InvalidDecisionError(f"job {entry.job!r} needs distinct nodes, but two workers share one")
        domains = {nodes[name].rack or "" for name in hosts} if plan.span == "rack" else hosts
        if plan.span != "cluster" and len(domains) > 1:
            raise InvalidDecisionError(f"job {entry.job!r} must lie within one {plan.span}, but spans {len(domains)}")
    return gpus


def _check_action(entry: Assignment, job: Job, plan: Plan) -> None:
    if job.running is None:
        action = "start"
    elif job.running.plan != plan.name:
        action = "reconfigure"
    elif job.running.nodes == entry.nodes:
        action = "keep"
    else:
        action = "move"
        groups = [i for i, group in enumerate(plan.workers) for _ in range(group.count)]
        before = job.running.nodes
        if len(before) == len(groups) and sorted(zip(groups, before)) == sorted(zip(groups, entry.nodes)):
            raise InvalidDecisionError(f"job {job.name!r} is kept, so its nodes must repeat the order of `running`")
    if entry.action != action:
        raise InvalidDecisionError(f"job {job.name!r}: the action is {action!r}, not {entry.action!r}")
    if entry.throughput != plan.throughput or entry.workers != plan.workers:
        raise InvalidDecisionError(f"job {job.name!r}: throughput or workers differ from those of plan {plan.name!r}")


def _check_limits(
    instance: Instance,
    nodes: Mapping[str, Node],
    used: Mapping[str, Mapping[str, float]],
    held: Mapping[str | None, float],
) -> None:
    for resource, amounts in used.items():
        for name, amount in amounts.items():
            capacity = nodes[name].resources.get(resource, 0)
            if amount > capacity * (1 + CAPACITY_SLACK):
                raise InvalidDecisionError(f"node {name!r} holds {amount!r} {resource}, but has {capacity!r}")
    for tenant in instance.tenants:
        gpus = held.get(tenant.name, 0)
        if tenant.max_gpus is not None and gpus > tenant.max_gpus:
            raise InvalidDecisionError(f"tenant {tenant.name!r} holds {gpus:g} GPUs, above {tenant.max_gpus:g}")


def _check_report(instance: Instance, decision: Decision, throughput: float) -> None:
    speeds = {entry.job: entry.throughput for entry in decision.assignments}
    unmet = {job.name for job in instance.jobs if job.min_throughput and speeds.get(job.name, 0) < job.min_throughput}
    if misreported := unmet.symmetric_difference(decision.unmet_guarantees):
        raise InvalidDecisionError(f"unmet_guarantees is wrong about job {min(misreported)!r}")
    objective, bound, gap = decision.objective, decision.bound, decision.gap
    if decision.objective_name == "throughput" and not math.isclose(objective, throughput, rel_tol=1e-9):
        raise InvalidDecisionError(f"the objective is {throughput!r}, not {objective!r}")
    if bound is None or gap is None:
        if bound is not None or gap is not None or decision.status == "optimal":
            raise InvalidDecisionError("without a proof, bound and gap are both null and the status is 'feasible'")
    elif not (bound >= objective and math.isclose(gap, relative_gap(objective, bound), abs_tol=1e-9)):
        raise InvalidDecisionError(f"objective {objective!r}, bound {bound!r} and gap {gap!r} do not agree")
    elif decision.status == "optimal" and gap > OPTIMAL_GAP:
        raise InvalidDecisionError(f"the status is 'optimal', but the gap is {gap!r}")


def _size_then_speed(plan: Plan) -> tuple[float, float]:
    return plan.gpus, -plan.throughput
