"""Say, in numbers, why a plan does not fit in some room."""

import numpy as np

from rubick_opt.arrays import Floats
from rubick_opt.problem.errors import did_you_mean
from rubick_opt.problem.instance import Plan, WorkerGroup
from rubick_opt.solver.presolve.cluster import SHARE, Cluster, slots
from rubick_opt.solver.presolve.layouts import Layouts


def unknown_name(plan: Plan, cluster: Cluster) -> str | None:
    """Name a GPU type or a resource that the plan needs and no node has."""
    lacks_gpus = not cluster.capacity[:, 0].any() and bool(did_you_mean("gpu", cluster.resources[1:]))
    for group in plan.workers:
        types = group.gpu_types
        if types and not set(types) & set(cluster.types):
            hint = max(did_you_mean(name, filter(None, cluster.types)) for name in types)
            return f"needs GPU type {' or '.join(map(repr, types))}, which no node has{hint}"
        for name, amount in group.resources.items():
            if amount and (name not in cluster.resources or (name == "gpu" and lacks_gpus)):
                return (
                    f"needs {amount:g} {name!r}, which no node has{did_you_mean(name, cluster.resources[lacks_gpus:])}"
                )
    return None


def shortfall(plan: Plan, layout: int, layouts: Layouts, cluster: Cluster, room: Floats, state: str, some: bool) -> str:
    """`room` is node by resource, and `state` is a word for it, such as "free". `some` nodes may be closed."""
    workers, shapes = plan.worker_count, layouts.shapes
    groups, level, distinct = layouts.all[layout]
    together = sum(group.workers for group in groups) < workers
    if plan.span == "node" and distinct:
        return f"asks for {workers} workers both on one node and on distinct nodes"
    rule = " on distinct nodes" * distinct + f" within one {cluster.levels[level]}" * bool(level)
    for listed, (shape, count) in zip(plan.workers, groups):
        nodes = np.flatnonzero(shapes.accepts[shapes.pool[shape]][cluster.type])
        need, left = shapes.need[shape], room[nodes]
        parts = plan.workers if together else (listed,)
        where = f" of type {' or '.join(listed.gpu_types)}" if listed.gpu_types else ""
        where += " open to it" * (some and len(nodes) > 0)
        if not len(nodes):
            return (
                f"needs one node for {workers} workers, but 0 nodes suit them all"
                if together
                else f"needs a node{where}, but 0 are open to it"
            )
        enough = np.ones(len(nodes), dtype=bool)
        for resource, name in enumerate(cluster.resources):
            if not (enough & (left[:, resource] >= need[resource])).any():
                wanted = sum(
                    part.resources.get("gpu" if name == SHARE else name, 0) * (part.count if together else 1)
                    for part in parts
                )
                amounts = cluster.in_user_units(left[:, resource], nodes, resource)
                most, total = amounts[enough].max(), amounts.sum()
                others = "" if enough.all() else " with room for the rest of it"
                return (
                    f"needs {wanted:.8g} {name} on one node, but no node{where}{others} has more than "
                    f"{most:.8g} {state} ({total:.8g} in all)"
                )
            enough &= left[:, resource] >= need[resource]
        fit = np.minimum(slots(need[None], left)[0], 1 if distinct else count)
        held = int(np.bincount(cluster.domain[level, nodes], fit).max())
        if held < count:
            return f"needs {count} workers of {_amounts(listed)}{rule}, but nodes{where} have room for only {held}"
    if len(groups) == 1:
        return f"needs {workers} of {_amounts(plan.workers[0])}{rule}, but the room on single devices is too small"
    listing = " and ".join(f"{group.count} of {_amounts(group)}" for group in plan.workers[:3]) + " and more" * (
        len(groups) > 3
    )
    return f"needs {workers} workers{rule} ({listing}); each group fits, but no way was found to fit all together"


def _amounts(group: WorkerGroup) -> str:
    return " + ".join(f"{amount:.8g} {name}" for name, amount in group.resources.items() if amount) or "nothing"
