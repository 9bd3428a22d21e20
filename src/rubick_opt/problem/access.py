"""Which nodes a job may start on. None of this removes a job from where it already runs."""

from collections.abc import Sequence
from typing import NamedTuple

from rubick_opt.problem.instance import Instance, Job, Node, Reservation
from rubick_opt.problem.quotas import lineages


class Pass(NamedTuple):
    """All about a job that decides where it may start."""

    selector: tuple[tuple[str, tuple[str, ...]], ...] = ()
    tolerations: tuple[str, ...] = ()
    barred: tuple[int, ...] = ()  # positions of the reservations that it may not enter


class Gate(NamedTuple):
    """All about a node that decides who may start there."""

    labels: tuple[tuple[str, str], ...] = ()
    taints: tuple[str, ...] = ()
    cordoned: bool = False
    reserved: tuple[int, ...] = ()


def passes_of(instance: Instance) -> list[Pass]:
    reservations, lineage, plain = instance.reservations, lineages(instance), Pass()

    def pass_of(job: Job) -> Pass:
        selector = [(key, (to,) if isinstance(to, str) else tuple(to)) for key, to in job.node_selector.items()]
        barred = [i for i, each in enumerate(reservations) if bars(each, job, lineage[job.tenant])]
        return Pass(tuple(selector), tuple(job.tolerations), tuple(barred))

    return [pass_of(job) if reservations or job.node_selector or job.tolerations else plain for job in instance.jobs]


def gates_of(instance: Instance, passes: Sequence[Pass]) -> list[Gate]:
    """Labels that no pass selects on are left out, so that most nodes share a gate."""
    keys, plain = sorted({key for each in passes for key, _ in each.selector}), Gate()
    reserved: dict[str, tuple[int, ...]] = {}
    for i, reservation in enumerate(instance.reservations):
        reserved |= {name: (*reserved.get(name, ()), i) for name in reservation.nodes}

    def gate_of(node: Node) -> Gate:
        labels = tuple([(key, node.labels[key]) for key in keys if key in node.labels])
        return Gate(labels, tuple(node.taints), node.cordoned, reserved.get(node.name, ()))

    return [
        gate_of(node) if keys or node.taints or node.cordoned or node.name in reserved else plain
        for node in instance.nodes
    ]


def obstacle(held: Pass, gate: Gate, reservations: Sequence[Reservation]) -> str | None:
    """Why the job may not start on the node, in words that follow "the nodes", or None if it may."""
    labels = dict(gate.labels)
    for key, values in held.selector:
        if labels.get(key) not in values:
            return f"without the label {key}={' or '.join(values)}"
    for taint in gate.taints:
        if taint not in held.tolerations:
            return f"with the taint {taint!r}"
    if gate.cordoned:
        return "cordoned"
    for index in gate.reserved:
        if index in held.barred:
            return f"kept by the reservation {reservations[index].name!r}"
    return None


def bars(reservation: Reservation, job: Job, lineage: Sequence[str]) -> bool:
    """`lineage` is the job's tenant and those above it."""
    limit, below = job.time_limit_seconds, reservation.open_below_priority
    is_exposed = job.disruption == "any" and not (job.min_run_seconds or job.guaranteed or job.min_throughput)
    return not (
        job.name == reservation.job
        or reservation.tenant in lineage
        or (below is not None and job.priority < below and is_exposed)
        or (limit is not None and job.startup_seconds + limit <= reservation.starts_in_seconds)
    )
