"""Say, in numbers, why a plan does not fit in some room."""

from collections.abc import Container, Mapping

import numpy as np

from rubick_opt.arrays import Floats
from rubick_opt.problem.errors import did_you_mean
from rubick_opt.problem.instance import Limit, Plan, WorkerGroup
from rubick_opt.solver.presolve.cluster import SHARE, Cluster, slots
from rubick_opt.solver.presolve.layouts import Layouts
from rubick_opt.solver.presolve.problem import Problem


def unknown_name(plan: Plan, cluster: Cluster, limited: Container[str | None]) -> str | None:
    """Name a GPU type or a resource that the plan needs and no node has, unless the resource is `limited`."""
    lacks_gpus = not cluster.capacity[:, 0].any() and bool(did_you_mean("gpu", cluster.resources[1:]))
    for group in plan.workers:
        types = group.gpu_types
        if types and not set(types) & set(cluster.class_gpu_types):
            hint = max(did_you_mean(name, filter(None, cluster.class_gpu_types)) for name in types)
            return f"needs GPU type {' or '.join(map(repr, types))}, which no node has{hint}"
        for name, amount in group.resources.items():
            is_known = name in cluster.resources or name in limited
            if amount and (not is_known or (name == "gpu" and lacks_gpus)):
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
        nodes = np.flatnonzero(shapes.accepts([shape])[0, cluster.node_class])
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


def limit_shortfall(limit: Limit, wanted: float, left: float) -> str:
    """Of a limit that spans the cluster."""
    if limit.resource is None:
        return f"the limit {limit.name!r} lets only {limit.at_most:g} of its jobs run"
    has = f"{max(left, 0):.8g} of its {limit.at_most:.8g} {limit.resource} left"
    return f"the limit {limit.name!r} has {has}, and the job needs {wanted:.8g}"


def restriction(problem: Problem, layout: int, room: Floats, used: Mapping[int, float]) -> str | None:
    """The segment or the limit per domain that keeps a group of workers from nodes that have room for it."""
    cluster, shapes = problem.cluster, problem.layouts.shapes
    groups, level, distinct = problem.layouts.all[layout]
    for shape, workers in groups if problem.layouts.is_restricted[layout] else ():
        fit = np.minimum(slots(shapes.need[[shape]], room)[0], 1 if distinct else workers)
        fit *= shapes.accepts([shape])[0, cluster.node_class]
        if np.bincount(cluster.domain[level], fit).max(initial=0) < workers:
            return None
        if segment := shapes.segment[shape]:
            segments = int((np.bincount(cluster.domain[segment.level], fit) // segment.workers).sum())
            if segments * segment.workers < workers:
                each = f"{segment.workers} workers within one {cluster.levels[segment.level]}"
                return f"there is room for only {segments} of its {workers // segment.workers} segments of {each}"
        for index, amount in shapes.domain_charges[shape]:
            limit = problem.constraints.domain_limits[index]
            per_domain = np.bincount(cluster.domain[limit.level], fit)
            roomy = np.flatnonzero(per_domain)
            left = limit.capacity - np.array([used.get(limit.first_row + each, 0.0) for each in roomy.tolist()])
            allowed = np.where(left >= 1, np.inf, 0) if limit.counts_jobs else left // amount
            per_domain[roomy] = np.minimum(per_domain[roomy], allowed)
            # Within the plan's span, only one domain of a wider limit counts.
            within = cluster.domain[min(level, limit.level), [nodes[0] for nodes in cluster.members[limit.level]]]
            if np.bincount(within, per_domain).max() < workers:
                source = limit.source
                cap = f"{source.at_most:.8g} {source.resource or ('job' if source.at_most == 1 else 'jobs')}"
                return f"the limit {source.name!r} ({cap} per {source.per}) leaves too little wherever nodes have room"
    return None


def _amounts(group: WorkerGroup) -> str:
    return " + ".join(f"{amount:.8g} {name}" for name, amount in group.resources.items() if amount) or "nothing"
