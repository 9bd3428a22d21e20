"""What plans need and running jobs hold, as arrays that are far cheaper to make than a compiled problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints, items_of, numbered
from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.instance import Instance, Plan

ROUNDING = 1e-10  # of a node's capacity
SLACK = 1 + 1e-9  # by which a valid decision may overfill


@dataclass(frozen=True)
class Census:
    resources: list[str]  # `gpu` first
    gpu_types: list[str | None]
    node_type: Ints
    capacity: Floats  # node by resource
    need: Floats  # shape by resource
    accepts: Flags  # shape by GPU type: whether a worker may take it, and could fit one of its nodes
    # Per worker of a running job
    worker_job: Ints
    worker_node: Ints
    worker_shape: Ints

    def room_beside(self, jobs: Flags) -> Floats:
        """Node by resource: what these running jobs leave."""
        theirs = jobs[self.worker_job]
        nodes, needs = self.worker_node[theirs], self.need[self.worker_shape[theirs]]
        return self.capacity - np.column_stack([np.bincount(nodes, each, len(self.capacity)) for each in needs.T])


def take_census(offers: Offers) -> Census | None:
    """None if GPUs are shared or named, or if the running jobs could not all stay as they are."""
    instance = offers.instance
    if not instance.nodes:
        return None
    gpu_types, node_type = numbered([node.gpu_type for node in instance.nodes])
    needs, asked = offers.needs, [shape.resources for shape in offers.needs.shapes]
    kinds, node_kind = numbered([tuple(node.available.items()) for node in instance.nodes])
    held = list(map(dict, kinds))
    resources = list(dict.fromkeys(chain(["gpu"], *held, *asked)))
    capacity, need = (np.array([[each.get(name, 0.0) for name in resources] for each in x]) for x in (held, asked))
    wanted, shape_wants = numbered([shape.gpu_types for shape in needs.shapes])
    accepts = np.array([[not types or name in types for name in gpu_types] for types in wanted])
    # Otherwise a type without GPUs, which has no price for them, would make them free for all.
    largest = np.array([capacity[node_kind[node_type == each]].max(axis=0) for each in range(len(gpu_types))])
    accepts = accepts[shape_wants] & (need[:, None] <= largest * SLACK).all(axis=2)

    running = [job.running for job in instance.jobs if job.running]
    if not running or len(running) != len(offers.stays) or (need[:, 0] % 1).any():
        return None
    number = {node.name: i for i, node in enumerate(instance.nodes)}
    seats = [each.nodes if each.devices is None else () for each in running]
    hosts = list(map(number.get, chain.from_iterable(seats)))
    at, owner = items_of(needs.group_start, offers.plan[offers.stays])
    counts = needs.group_count[at]
    workers = np.bincount(owner, counts)
    if None in hosts or (workers != np.fromiter(map(len, seats), np.intp, len(seats))).any():
        return None
    census = Census(
        resources,
        gpu_types,
        node_type,
        capacity[node_kind],
        need,
        accepts,
        offers.job[offers.stays][owner].repeat(counts),
        np.array(hosts),
        needs.group_shape[at].repeat(counts),
    )
    gangs = np.flatnonzero(workers > 1)
    paths = cache(lambda name: instance.path_of(instance.nodes[number[name]]))
    is_valid = (
        census.accepts[census.worker_shape, node_type[census.worker_node]].all()
        and (census.room_beside(np.ones(len(instance.jobs), dtype=bool)) >= -ROUNDING * census.capacity).all()
        and all(
            _holds_together(instance, offers.plans[plan], seats[gang], paths)
            for gang, plan in zip(gangs.tolist(), offers.plan[offers.stays[gangs]].tolist())
        )
    )
    return census if is_valid else None


def _holds_together(
    instance: Instance, plan: Plan, hosts: Sequence[str], path_of: Callable[[str], Sequence[str]]
) -> bool:
    distinct = set(hosts)
    if plan.distinct_nodes and len(distinct) < len(hosts):
        return False
    if plan.span in ("node", "cluster"):
        return plan.span == "cluster" or len(distinct) == 1
    depth = len(instance.topology) - instance.topology.index(plan.span)
    return len({path_of(node)[:depth] for node in distinct}) == 1
