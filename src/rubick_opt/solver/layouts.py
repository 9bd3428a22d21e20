"""What a plan asks of the nodes, apart from its name and speed. Many plans share a layout, and many layouts a shape."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Ints, ranges
from rubick_opt.problem.instance import Plan, WorkerGroup
from rubick_opt.solver.cluster import Cluster, slots, unique_rows

IDLE = 0  # the layout of a job that waits


class Group(NamedTuple):
    shape: int
    workers: int


class Layout(NamedTuple):
    """The workers of a plan that spans one node count as a single, larger worker."""

    groups: tuple[Group, ...]
    in_rack: bool
    distinct: bool


@dataclass(frozen=True)
class Shapes:
    """The distinct workers. A *pool* is a set of acceptable GPU types."""

    need: Floats  # shape by resource, in the cluster's units
    packed: Sequence[int]
    gpus: Sequence[int]
    pool: Sequence[int]
    pool_types: Sequence[tuple[int, ...]]
    accepts: Flags  # pool by GPU type
    bulk: Floats  # the largest share that it takes of any resource of a typical node
    slots: Floats  # shape by kind of node: how many fit on one


@dataclass(frozen=True)
class Layouts:
    all: Sequence[Layout]
    shapes: Shapes
    group_start: Ints  # per layout, and one past the end
    group_layout: Ints
    group_shape: Ints
    group_workers: Ints
    first_need: Sequence[int]  # packed, of each layout's first worker
    gpus: Floats
    in_rack: Flags
    distinct: Flags
    may_fit: Flags  # False proves that it does not fit the empty cluster

    def groups_of(self, layouts: Ints) -> tuple[Ints, Ints]:
        """All groups of these layouts, and for each its layout's position in the argument."""
        starts = self.group_start[layouts]
        lengths = self.group_start[layouts + 1] - starts
        return ranges(starts, lengths), np.arange(len(layouts)).repeat(lengths)

    def order(self, layout: int) -> Sequence[int]:
        """The positions of a layout's groups, the hardest to place first."""
        groups, shapes = self.all[layout].groups, self.shapes
        if len(groups) == 1:
            return (0,)
        choosy = [(-shapes.gpus[s], len(shapes.pool_types[shapes.pool[s]]), -shapes.bulk[s]) for s, _ in groups]
        return sorted(range(len(groups)), key=choosy.__getitem__)


def compile_layouts(plans: Sequence[Plan], cluster: Cluster) -> tuple[Layouts, Ints]:
    """Return the layouts, and each plan's."""
    type_number = {name: i for i, name in enumerate(cluster.types)}
    known, many_racks = set(cluster.resources), len(cluster.racks) > 1
    pools: dict[tuple[int, ...], int] = {}
    shapes: dict[tuple[float, ...], int] = {}
    seen: dict[Hashable, int] = {}

    def shape_of(parts: Sequence[WorkerGroup], together: bool) -> int:
        types = set(type_number.values())
        need = dict.fromkeys(cluster.resources, 0.0)
        for part in parts:
            if part.gpu_type is not None:
                types &= {type_number.get(name) for name in part.gpu_types}
            for name, amount in part.resources.items():
                if name in known:
                    need[name] += amount * part.count if together else amount
                elif amount:
                    types.clear()
        pool = pools.setdefault(tuple(sorted(types)), len(pools))
        return shapes.setdefault((pool, *need.values()), len(shapes))

    layouts: dict[tuple[tuple[tuple[int, int], ...], bool, bool], int] = {((), False, False): IDLE}
    layout_of_plan = []
    for plan in plans:
        groups, workers = [], 0
        for group in plan.workers:
            key = (group.gpu_type, *group.resources.items())
            shape = seen.get(key)
            if shape is None:
                shape = seen[key] = shape_of((group,), together=False)
            groups.append((shape, group.count))
            workers += group.count
        if workers > 1 and plan.span == "node":
            groups, workers = [(shape_of(plan.workers, together=True), 1)], 1
            if plan.distinct_nodes:  # asks for one node and for several
                groups = [(groups[0][0], len(cluster.room) + 1)]
                workers = 2
        gang = workers > 1
        layout = tuple(groups), gang and many_racks and plan.span == "rack", gang and plan.distinct_nodes
        layout_of_plan.append(layouts.setdefault(layout, len(layouts)))

    listed = [Layout(tuple(map(Group._make, groups)), in_rack, distinct) for groups, in_rack, distinct in layouts]
    table = np.array(list(shapes), dtype=float).reshape(len(shapes), 1 + len(cluster.resources))
    tabulated = _tabulate(listed, _describe_shapes(table, list(pools), cluster), cluster)
    return tabulated, np.array(layout_of_plan, dtype=np.intp)


def _describe_shapes(table: Floats, named_types: Sequence[Sequence[int]], cluster: Cluster) -> Shapes:
    need = cluster.in_units(table[:, 1:])
    named = np.zeros((len(named_types), len(cluster.types)), dtype=bool)
    for i, types in enumerate(named_types):
        named[i, list(types)] = True
    per_kind = slots(need, cluster.kind_capacity)
    roomy = (per_kind > 0) @ (cluster.kind_type[:, None] == np.arange(len(cluster.types)))
    usable = named[table[:, 0].astype(np.intp)]
    # A shape that fits nowhere keeps its types, for the explanation.
    usable &= roomy | ~(usable & roomy).any(axis=1, keepdims=True)
    first, pool = unique_rows(np.column_stack((usable, np.zeros(len(usable)))))
    accepts = usable[first]
    pool_types = [tuple(np.flatnonzero(types).tolist()) for types in accepts]
    nodes = accepts[:, cluster.kind_type] * np.bincount(cluster.kind)
    typical = nodes @ cluster.kind_capacity / np.maximum(nodes.sum(axis=1), 1)[:, None]
    bulk = np.round((need / np.maximum(typical[pool], 1e-9)).max(axis=1, initial=0), 6)
    return Shapes(
        need,
        cluster.pack(need),
        need[:, 0].astype(int).tolist(),
        pool.tolist(),
        pool_types,
        accepts,
        bulk,
        per_kind * usable[:, cluster.kind_type],
    )


def _tabulate(layouts: Sequence[Layout], shapes: Shapes, cluster: Cluster) -> Layouts:
    count = len(layouts)
    lengths = [len(layout.groups) for layout in layouts]
    owner = np.arange(count).repeat(lengths)
    flat = [number for layout in layouts for group in layout.groups for number in group]
    shape, workers = np.array(flat, dtype=np.intp).reshape(-1, 2).T
    in_rack = np.array([layout.in_rack for layout in layouts])
    distinct = np.array([layout.distinct for layout in layouts])
    gpus = np.bincount(owner, shapes.need[shape, 0] * workers, count).astype(float)

    kinds = len(cluster.kind_type)
    per_node = np.minimum(shapes.slots[shape], np.where(distinct[owner], 1, np.inf)[:, None])
    short = per_node @ np.bincount(cluster.kind, minlength=kinds) < workers
    may_fit = np.bincount(owner, short, count) == 0
    if in_rack.any():
        rack_kinds = np.zeros((len(cluster.racks), kinds))
        np.add.at(rack_kinds, (cluster.rack, cluster.kind), 1)
        bound = np.flatnonzero(in_rack[owner])
        holds = per_node[bound] @ rack_kinds[unique_rows(rack_kinds)[0]].T >= workers[bound, None]
        firsts = np.searchsorted(owner[bound], np.flatnonzero(in_rack))
        may_fit[in_rack] &= np.logical_and.reduceat(holds, firsts).any(axis=1)
    start = np.cumsum([0, *lengths])
    first_need = [0, *(shapes.packed[layout.groups[0].shape] for layout in layouts[1:])]
    return Layouts(layouts, shapes, start, owner, shape, workers, first_need, gpus, in_rack, distinct, may_fit)
