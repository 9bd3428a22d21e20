"""The pooled rows. For each set of GPU types, what must run there cannot exceed what is there."""

from collections.abc import Iterator, Sequence

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints
from rubick_opt.solver.mip.highs import NO_ENTRIES, Entries, joined, summed
from rubick_opt.solver.presolve.cluster import DEVICE
from rubick_opt.solver.presolve.problem import Problem
from rubick_opt.solver.relaxation.lagrangian import Relaxation, Row, Supply, supply_of

_MAX_POOLS = 96


def pool_supply(problem: Problem) -> Supply:
    cluster, layouts = problem.cluster, problem.layouts
    shapes = layouts.shapes
    live = np.flatnonzero(layouts.may_fit[layouts.group_layout])
    group_pool = np.array(shapes.pool, dtype=np.intp)[layouts.group_shape[live]]
    demand = np.bincount(group_pool, minlength=len(shapes.accepts))
    sets = shapes.accepts[np.argsort(-demand, kind="stable")[: min(np.count_nonzero(demand), _MAX_POOLS)]]
    covered = sets.sum(axis=0)
    if (len(sets) == _MAX_POOLS or (covered > 1).any()) and not (sets >= (covered > 0)).all(axis=1).any():
        sets = np.vstack((sets, np.ones_like(sets[0])))

    names: list[Row] = []
    capacity: list[float] = []
    parts = [NO_ENTRIES]
    for accepted in sets:
        groups = live[(shapes.accepts <= accepted).all(axis=1)[group_pool]]
        present, position = np.unique(layouts.group_layout[groups], return_inverse=True)
        types = np.flatnonzero(accepted).tolist()
        for name, per_layout, total in _pool_rows(problem, types, groups, present, position, accepted[cluster.type]):
            used = np.flatnonzero(per_layout)
            parts.append(Entries(present[used], np.full(len(used), len(names)), per_layout[used]))
            names.append(name)
            capacity.append(total)
    return supply_of(problem, joined(*parts), np.array(capacity), names)


def with_every_pool(relaxation: Relaxation) -> Relaxation | None:
    """With plain rows for all pools, or None if they are few enough to have had theirs."""
    cluster, layouts, shapes = relaxation.problem.cluster, relaxation.problem.layouts, relaxation.problem.layouts.shapes
    if len(shapes.accepts) <= _MAX_POOLS:
        return None
    need = shapes.need[layouts.group_shape] * layouts.group_workers[:, None] / cluster.full
    group, resource = np.nonzero(need * layouts.may_fit[layouts.group_layout, None])
    row = np.array(shapes.pool)[layouts.group_shape[group]] * len(cluster.full) + resource
    held = np.array([cluster.capacity[nodes].sum(axis=0) for nodes in cluster.of_type]) / cluster.full
    capacity = np.concatenate([held[list(types)].sum(axis=0) for types in shapes.pool_types])
    return relaxation.with_rows(summed(Entries(layouts.group_layout[group], row, need[group, resource])), capacity)


def _pool_rows(
    problem: Problem, types: Sequence[int], groups: Ints, present: Ints, position: Ints, nodes: Flags
) -> Iterator[tuple[Row, Floats, float]]:
    cluster, layouts = problem.cluster, problem.layouts
    need, workers = layouts.shapes.need[layouts.group_shape[groups]], layouts.group_workers[groups]
    held = cluster.capacity[nodes]
    totals, gpus = held.sum(axis=0), need[:, 0]

    def per_layout(per_worker: Floats) -> Floats:
        return np.bincount(position, per_worker * workers, len(present)).astype(float)

    for resource, full in enumerate(cluster.full):
        # A resource that no worker takes faster than it takes GPUs never runs out first.
        implied = resource and totals[0] and (need[:, resource] * totals[0] <= gpus * totals[resource]).all()
        if need[:, resource].any() and not implied:
            yield Row(types, resource), per_layout(need[:, resource] / full), totals[resource] / full

    # A node with 7 GPUs holds one worker of 4, not 1.75; likewise for jobs in a rack or in the cluster.
    for bundle, count in _bundles(gpus, held[:, 0]):
        yield Row(types, 0, bundle, "node"), per_layout(gpus // bundle), count
    layout_gpus = per_layout(gpus)
    for level in {0, *layouts.level[present].tolist()}:
        within = layout_gpus * (layouts.level[present] >= level)
        for bundle, count in _bundles(within, np.bincount(cluster.domain[level, nodes], held[:, 0]).astype(float)):
            yield Row(types, 0, bundle, cluster.levels[level]), within // bundle, count
    # Likewise a device holds one share of 0.6.
    shares = np.array(layouts.shapes.share)[layouts.group_shape[groups]]
    sizes, uses = np.unique(shares[shares > 0], return_counts=True)
    sizes = sizes[np.argsort(-uses * sizes, kind="stable")]
    for size in sizes[DEVICE // sizes * sizes < 0.96][:4].tolist():
        per_worker = gpus * (DEVICE // size) + shares // size
        yield Row(types, cluster.share_resource, size, "device"), per_layout(per_worker), totals[0] * (DEVICE // size)


def _bundles(sizes: Floats, domains: Floats) -> Iterator[tuple[int, float]]:
    """The sizes whose whole bundles leave a share of the domains' GPUs unused, with how many bundles fit."""
    for size in np.unique(sizes[sizes > 1])[-8:].tolist():
        count = (domains // size).sum()
        if count * size < 0.96 * domains.sum():
            yield int(size), count
