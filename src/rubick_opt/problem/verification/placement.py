"""The rules about where one job may run."""

import math
from collections.abc import Sequence

from rubick_opt.problem.decision import Assignment
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.instance import Job, Plan, Reservation, Running
from rubick_opt.problem.verification.ledger import Ledger, Placed


def check_placement(entry: Assignment, job: Job, plan: Plan, ledger: Ledger) -> None:
    """Check its types, span, segments and devices, and add its workers to the ledger."""
    nodes, used, first = ledger.nodes, ledger.used, 0
    for group in plan.workers:
        types, gpus = group.gpu_type, group.resources.get("gpu", 0)
        for name in entry.nodes[first : first + group.count]:
            if name not in nodes:
                raise InvalidDecisionError(f"job {entry.job!r} is on {name!r}, which is not a node")
            found = nodes[name].gpu_type
            if types is not None and found != types and (isinstance(types, str) or found not in types):
                raise InvalidDecisionError(f"job {entry.job!r} needs GPU type {types!r}, but {name!r} has {found!r}")
            for resource, amount in group.resources.items():
                used[resource][name] += amount
        first += group.count
        if entry.devices is None and (gpus % 1 or ledger.names_devices):
            raise InvalidDecisionError(f"job {entry.job!r} must name its devices, as GPUs are shared or named")
    if first != len(entry.nodes):
        raise InvalidDecisionError(f"job {entry.job!r} has {first} workers, but {len(entry.nodes)} nodes are named")
    if first > 1:
        _check_gang(entry, job, plan, ledger)
    if entry.devices is not None:
        needs = [group.resources.get("gpu", 0) for group in plan.each_worker]
        if [len(set(each)) for each in entry.devices] != [math.ceil(gpus) for gpus in needs]:
            raise InvalidDecisionError(f"job {entry.job!r} does not name each worker's devices")
        for name, gpus, devices in zip(entry.nodes, needs, entry.devices):
            for index in devices:
                ledger.on_device[name, index] += min(gpus, 1)


def _check_gang(entry: Assignment, job: Job, plan: Plan, ledger: Ledger) -> None:
    instance, hosts = ledger.instance, set(entry.nodes)
    if plan.distinct_nodes and len(hosts) < len(entry.nodes):
        raise InvalidDecisionError(f"job {entry.job!r} needs distinct nodes, but two workers share one")
    if plan.span != "cluster" and len(hosts) > 1:
        domains = len(hosts)
        if plan.span != "node":
            depth = len(instance.topology) - instance.topology.index(plan.span)
            domains = len({instance.path_of(ledger.nodes[name])[:depth] for name in hosts})
        if domains > 1:
            raise InvalidDecisionError(f"job {entry.job!r} must lie within one {plan.span}, but spans {domains}")
    if fault := _split_segment(plan, entry.nodes, ledger):
        raise InvalidDecisionError(f"job {entry.job!r}: {fault}")
    if entry.action != "keep" and ledger.is_limited_by_type(job):
        groups = [(i, group) for i, group in enumerate(plan.workers) for _ in range(group.count)]
        mix = {(i, ledger.nodes[name].gpu_type) for (i, g), name in zip(groups, entry.nodes) if g.resources.get("gpu")}
        if len(mix) > len(dict(mix)):
            raise InvalidDecisionError(f"job {entry.job!r} is limited by GPU type, so no group of it may mix types")


def _split_segment(plan: Plan, nodes: Sequence[str], ledger: Ledger) -> str | None:
    """The first one, in words."""
    first = 0
    for group in plan.workers:
        if segment := group.segment:
            domains = ledger.domains(segment.span)
            for start in range(first, first + group.count, segment.workers):
                end = start + segment.workers
                if (count := len({domains[name] for name in nodes[start:end]})) > 1:
                    return (
                        f"the segment of workers {start + 1} to {end} must lie within one {segment.span}, not {count}"
                    )
        first += group.count
    return None


def check_action(entry: Assignment, job: Job, plan: Plan, ledger: Ledger) -> None:
    running = job.running
    if running is None:
        action = "start"
    elif running.plan != plan.name:
        action = "reconfigure"
    elif running.nodes == entry.nodes and (running.devices is None or running.devices == entry.devices):
        action = "keep"
    else:
        action = "move"
        # Another order on the same nodes is a true move only if it mends a segment.
        is_reordered = len(entry.nodes) > 1 and _is_reordered(running, entry, plan)
        if is_reordered and not _split_segment(plan, running.nodes, ledger):
            raise InvalidDecisionError(f"job {job.name!r} is kept, so it must repeat the order of `running`")
    if entry.action != action:
        raise InvalidDecisionError(f"job {job.name!r}: the action is {action!r}, not {entry.action!r}")
    if entry.throughput != plan.throughput or entry.workers != plan.workers:
        raise InvalidDecisionError(f"job {job.name!r}: throughput or workers differ from those of plan {plan.name!r}")


def _is_reordered(running: Running, entry: Assignment, plan: Plan) -> bool:
    groups = [i for i, group in enumerate(plan.workers) for _ in range(group.count)]
    seats = []
    for each in (running, entry):
        devices = [()] * len(groups) if running.devices is None else each.devices or ()
        if not len(groups) == len(each.nodes) == len(devices):  # such a job cannot be kept in any order
            return False
        seats.append(sorted(zip(groups, each.nodes, map(sorted, devices))))
    return seats[0] == seats[1]


def check_access(placed: Sequence[Placed], ledger: Ledger) -> None:
    """A job that is not kept must be free to start, and on those nodes."""
    reserved: dict[str, list[Reservation]] = {}
    for reservation in ledger.instance.reservations:
        for name in reservation.nodes if reservation.ends_in_seconds != 0 else ():
            reserved.setdefault(name, []).append(reservation)
    guarded = reserved.keys() | {name for name, node in ledger.nodes.items() if node.taints or node.cordoned}
    for entry, job, _ in placed:
        if entry.action == "keep" or not (guarded or job.held or job.node_selector):
            continue
        if job.held:
            raise InvalidDecisionError(f"job {job.name!r} is held, so it may not start")
        for name in entry.nodes if job.node_selector else guarded.intersection(entry.nodes):
            if fault := _fault(job, name, reserved.get(name, ()), ledger):
                raise InvalidDecisionError(f"job {job.name!r} may not start on {name!r}, which {fault}")


def _fault(job: Job, name: str, reservations: Sequence[Reservation], ledger: Ledger) -> str | None:
    node = ledger.nodes[name]
    if node.cordoned:
        return "is cordoned"
    if untolerated := set(node.taints) - set(job.tolerations):
        return f"has the taint {min(untolerated)!r}"
    for key, wanted in job.node_selector.items():
        if node.labels.get(key) not in ([wanted] if isinstance(wanted, str) else wanted):
            return f"does not match its selector on {key!r}"
    ends = math.inf if job.time_limit_seconds is None else job.startup_seconds + job.time_limit_seconds
    for each in reservations:
        owns = each.job == job.name or each.tenant in ledger.lineage[job.tenant] or job.name in each.open_to
        shielded = job.disruption != "any" or job.min_run_seconds or ledger.instance.guarantee_of(job)
        yields = each.open_below_priority is not None and job.priority < each.open_below_priority and not shielded
        if ends > each.starts_in_seconds and not (owns or yields):
            return f"is kept by the reservation {each.name!r}"
    return None
