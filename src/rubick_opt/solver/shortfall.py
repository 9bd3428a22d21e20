"""Say, in numbers, why a plan does not fit in some room."""

import numpy as np

from rubick_opt.objectives.offers import Floats
from rubick_opt.problem.errors import did_you_mean
from rubick_opt.problem.instance import Plan, WorkerGroup
from rubick_opt.solver.cluster import Cluster, slots
from rubick_opt.solver.layouts import Layouts


def unknown_name(plan: Plan, cluster: Cluster) -> str | None:
    """Name a GPU type or a resource that the plan needs and no node has."""
    for group in plan.workers:
        types = group.gpu_types
        if types and not set(types) & set(cluster.types):
            hint = did_you_mean(types[0], filter(None, cluster.types))
            return f"needs GPU type {' or '.join(map(repr, types))}, which no node has{hint}"
        for name, amount in group.resources.items():
            if amount and name not in cluster.resources:
                return f"needs {amount:g} {name!r}, which no node has{did_you_mean(name, cluster.resources)}"
    return None


def shortfall(plan: Plan, layout: int, layouts: Layouts, cluster: Cluster, room: Floats, state: str) -> str:
    """`room` is node by resource, and `state` is a word for it, such as "free"."""
    workers, shapes = plan.worker_count, layouts.shapes
    together = plan.span == "node" and workers > 1
    if together and plan.distinct_nodes:
        return f"asks for {workers} workers both on one node and on distinct nodes"
    groups, in_rack, distinct = layouts.all[layout]
    rule = " on distinct nodes" * distinct + " within one rack" * in_rack
    for listed, (shape, count) in zip(plan.workers, groups):
        nodes = np.flatnonzero(shapes.accepts[shapes.pool[shape]][cluster.type])
        need, left = shapes.need[shape], room[nodes]
        parts = plan.workers if together else (listed,)
        where = f" of type {' or '.join(listed.gpu_types)}" if listed.gpu_types else ""
        if not len(nodes):
            return (
                f"needs one node for {workers} workers, but 0 nodes suit them all"
                if together
                else "needs a node, but there are 0"
            )
        enough = np.ones(len(nodes), dtype=bool)
        for resource, name in enumerate(cluster.resources):
            if not (enough & (left[:, resource] >= need[resource])).any():
                wanted = sum(part.resources.get(name, 0) * (part.count if together else 1) for part in parts)
                amounts = cluster.in_user_units(left[:, resource], nodes, resource)
                most, total = amounts[enough].max(), amounts.sum()
                others = "" if enough.all() else " with room for the rest of it"
                return (
                    f"needs {wanted:.8g} {name} on one node, but no node{where}{others} has more than "
                    f"{most:.8g} {state} ({total:.8g} in all)"
                )
            enough &= left[:, resource] >= need[resource]
        fit = np.minimum(slots(need[None], left)[0], 1 if distinct else count)
        held = int(np.bincount(cluster.rack[nodes] * in_rack, fit).max())
        if held < count:
            return f"needs {count} workers of {_amounts(listed)}{rule}, but what nodes{where} have {state} holds {held}"
    listing = " and ".join(f"{group.count} of {_amounts(group)}" for group in plan.workers)
    return f"needs {workers} workers{rule} ({listing}), which fit group by group but not together"


def _amounts(group: WorkerGroup) -> str:
    return " + ".join(f"{amount:.8g} {name}" for name, amount in group.resources.items() if amount) or "nothing"
