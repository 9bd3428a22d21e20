"""A quick look for nodes on which one plan would fit. It places nothing: the round does that."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rubick_opt.problem.instance import Instance, Node, Plan
from rubick_opt.scheduling.state import Entry, SchedulerStep, Seat, State

Room = dict[str, dict[str, float]]  # by node and resource
_ROUNDING = 1e-9


def room_left(state: State, stays: Callable[[Entry], bool]) -> Room:
    """Beside the jobs that stay, where they are or are about to start."""
    room = {node.name: dict(node.available) for node in state.cluster.nodes}
    for entry in filter(stays, state.entries.values()):
        place: SchedulerStep | Seat | None = entry.seat if entry.start is None else state.steps[entry.start]
        for node, worker in zip(place.nodes, place.plan.each_worker) if place else ():
            for resource, amount in worker.resources.items() if node in room else ():
                room[node][resource] = room[node].get(resource, 0.0) - amount
    return room


def first_fits(cluster: Instance, plan: Plan, nodes: Sequence[Node], room: Room) -> Iterator[set[str]]:
    """For each domain of the plan's span that holds it, the nodes that it takes if they are filled in order."""
    domains = defaultdict[object, list[Node]](list)
    levels = cluster.spans[::-1].index(plan.span)
    for node in nodes:
        domains[node.name if plan.span == "node" else levels and cluster.path_of(node)[:levels]].append(node)
    for domain in domains.values():
        if (taken := _first_fit(plan, domain, room)) is not None:
            yield taken


def _first_fit(plan: Plan, nodes: Iterable[Node], room: Room) -> set[str] | None:
    left: Room = {}  # of the nodes that it has taken
    for group in plan.workers:
        needs = {resource: amount for resource, amount in group.resources.items() if amount}
        workers, gpu_types = group.count, group.gpu_types
        for node in nodes:
            if (gpu_types and node.gpu_type not in gpu_types) or (plan.distinct_nodes and node.name in left):
                continue
            free = left.get(node.name, room[node.name])
            fitting = [free.get(resource, 0.0) / amount + _ROUNDING for resource, amount in needs.items()]
            if (count := math.floor(min([1 if plan.distinct_nodes else workers, *fitting]))) > 0:
                left[node.name] = {each: amount - count * needs.get(each, 0.0) for each, amount in free.items()}
                if not (workers := workers - count):
                    break
        if workers:
            return None
    return set(left)
