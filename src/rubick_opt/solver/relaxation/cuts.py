"""Rows that cut off a choice which cannot be packed.

All count workers in *units* of some shape. A worker counts as the units that fit inside it, and no node holds more
units than fit in its capacity. That catches sizes that do not divide nodes, in any resource, and workers that only
the best-equipped nodes can take. Gangs bound to a domain are counted in bundles of units in the same way.
"""

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints, unique_rows
from rubick_opt.solver.highs import Entries
from rubick_opt.solver.presolve.cluster import slots
from rubick_opt.solver.presolve.problem import Problem
from rubick_opt.solver.relaxation.lagrangian import Relaxation


def cut_off(relaxation: Relaxation, choice: Ints) -> Relaxation | None:
    """The relaxation with rows that `choice` breaks, or None if it breaks none."""
    problem = relaxation.problem
    cluster, layouts = problem.cluster, problem.layouts
    jobs = np.bincount(problem.layout[choice], minlength=len(layouts.all))
    bulk = jobs * np.bincount(layouts.group_layout, layouts.shapes.bulk[layouts.group_shape] * layouts.group_workers)
    used = np.flatnonzero(bulk)
    if not len(used):
        return None
    unit, types, bundle, level = _candidates(
        problem, used[np.argsort(-bulk[used], kind="stable")[: problem.params.cut_candidates]]
    )

    room, fixed = room_beside_the_immovable(relaxation)
    first, alike = unique_rows(np.column_stack((cluster.node_class, room)))
    per_node = slots(unit, room[first]) * types[:, cluster.node_class[first]]
    # Beyond that, `slots` stops counting, and rounding loses nothing anyway.
    coarse = per_node.max(axis=1, initial=0) < 1e6
    unit, types, bundle, level, per_node = (each[coarse] for each in (unit, types, bundle, level, per_node))
    capacity = per_node @ np.bincount(alike)
    for i in np.flatnonzero(bundle > 1):
        capacity[i] = (np.bincount(cluster.domain[level[i]], per_node[i, alike]) // bundle[i]).sum()

    counts = _count(problem, used, unit, types, bundle, level) * jobs[used]
    if len(fixed):  # the rows count them like any other job
        capacity += _count(problem, fixed, unit, types, bundle, level).sum(axis=1)
    demand = np.maximum(counts.sum(axis=1), 1)
    excess = (counts.sum(axis=1) - capacity) / demand * ((counts > 0) @ bulk[used]) / bulk.sum()
    shares = counts / demand[:, None]
    picked: list[int] = []
    for i in np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > problem.params.least_violation)].tolist():
        # Rows that count nearly the same jobs would cut nearly the same.
        if len(picked) < problem.params.most_cuts and (np.abs(shares[picked] - shares[i]).sum(axis=1) > 0.2).all():
            picked.append(i)
    if not picked:
        return None
    live = np.flatnonzero(layouts.may_fit)[1:]
    coefficients = _count(problem, live, unit[picked], types[picked], bundle[picked], level[picked])
    row, at = np.nonzero(coefficients)
    return relaxation.with_rows(Entries(live[at], row, coefficients[row, at]), capacity[picked])


def room_beside_the_immovable(relaxation: Relaxation) -> tuple[Floats, Ints]:
    """Each node's capacity less the jobs that may do nothing but stay, and those jobs' layouts."""
    problem, allowed = relaxation.problem, np.isfinite(relaxation.goal.value)
    choices = np.add.reduceat(allowed, problem.start[:-1], dtype=np.intp)[problem.job_class]
    jobs = np.flatnonzero((problem.current_node >= 0) & (choices == 1) & allowed[problem.stay])
    fixed, room = problem.layout[problem.stay[jobs]], problem.cluster.capacity.copy()
    groups, _ = problem.layouts.groups_of(fixed)
    shapes = problem.layouts.group_shape[groups].repeat(problem.layouts.group_workers[groups])
    hosts = np.array([node for job in jobs.tolist() for node in problem.current_hosts[job] or ()], dtype=np.intp)
    np.subtract.at(room, hosts, problem.layouts.shapes.need[shapes])
    return room, fixed


def _candidates(problem: Problem, of: Ints) -> tuple[Floats, Flags, Floats, Ints]:
    """Units, with their GPU types, bundle sizes and levels: these layouts' workers, or some of their resources."""
    layouts, shapes = problem.layouts, problem.layouts.shapes
    groups, owner = layouts.groups_of(of)
    shape = layouts.group_shape[groups]
    need, types = shapes.need[shape], shapes.accepts(shape)
    resources = need.shape[1]
    alone = np.eye(resources)[:4]
    masks = np.vstack((alone, np.maximum(alone[1:], alone[0]), np.ones(resources)))
    level = layouts.level[of][owner]
    bundles = (
        np.tile((1, 0), (len(groups), 1)),
        np.column_stack((np.where(level, layouts.group_workers[groups], 1), level)),
    )
    table = np.vstack([np.column_stack((need * mask, types, bundle)) for mask in masks for bundle in bundles])
    table = table[table[:, :resources].any(axis=1)]
    table = table[unique_rows(table)[0]]
    return table[:, :resources], table[:, resources:-2] > 0, table[:, -2], table[:, -1].astype(np.intp)


def _count(problem: Problem, of: Ints, unit: Floats, types: Flags, bundle: Floats, level: Ints) -> Floats:
    """Candidate by layout. A worker that could run on other GPU types counts for nothing."""
    layouts, shapes = problem.layouts, problem.layouts.shapes
    groups, owner = layouts.groups_of(of)
    shape, alike = np.unique(layouts.group_shape[groups], return_inverse=True)
    first, same = unique_rows(np.packbits(types, axis=1))
    confined = np.array([shapes.pools.within(each)[shapes.pool_array[shape]] for each in types[first]])[same]
    per_group = (slots(unit, shapes.need[shape]) * confined)[:, alike] * layouts.group_workers[groups]
    units = np.add.reduceat(per_group, np.searchsorted(owner, np.arange(len(of))), axis=1)
    counted: Floats = units // bundle[:, None] * ((bundle == 1)[:, None] | (layouts.level[of] >= level[:, None]))
    return counted
