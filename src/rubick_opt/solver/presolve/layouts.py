"""What a plan asks of the nodes, apart from its name and speed. Many plans share a layout, and many layouts a shape."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints, items_of, one_of_each, unique_rows
from rubick_opt.problem.instance import Plan, WorkerGroup
from rubick_opt.solver.presolve.cluster import DEVICE, Cluster, slots
from rubick_opt.solver.presolve.variants import Variants

IDLE = 0  # the layout of a job that waits


class Group(NamedTuple):
    shape: int
    workers: int


class Layout(NamedTuple):
    """The workers of a plan that spans one node count as a single, larger worker, unless they share GPUs."""

    groups: tuple[Group, ...]
    level: int  # of the topology, within one domain of which it lies; 0 is the cluster
    distinct: bool

    @property
    def workers(self) -> list[int]:
        """The shape of each."""
        return [shape for shape, count in self.groups for _ in range(count)]


@dataclass(frozen=True)
class Shapes:
    """The distinct workers. A *pool* is a set of acceptable GPU types."""

    need: Floats  # shape by resource, in the cluster's units
    packed: Sequence[int]
    gpus: Sequence[int]  # whole ones
    share: Sequence[float]  # of one GPU, or 0
    size: Floats  # their sum
    pool: Sequence[int]
    pool_types: Sequence[tuple[int, ...]]
    accepts: Flags  # pool by GPU type
    bulk: Floats  # the largest share that it takes of any resource of a typical node
    slots: Floats  # shape by kind of node: how many fit on one, whatever its type
    nodes: Floats  # pool by kind of node: how many there are


@dataclass(frozen=True)
class Layouts:
    all: Sequence[Layout]
    shapes: Shapes
    group_start: Ints  # per layout, and one past the end
    group_layout: Ints
    group_shape: Ints
    group_workers: Ints
    first_need: Sequence[int]  # packed, of each layout's first worker
    workers: Floats
    gpus: Floats
    level: Ints
    distinct: Flags
    may_fit: Flags  # False proves that it does not fit the empty cluster

    def groups_of(self, layouts: Ints) -> tuple[Ints, Ints]:
        """All groups of these layouts, and for each its layout's position in the argument."""
        return items_of(self.group_start, layouts)

    def workers_by_shape(self, jobs: Ints) -> Floats:
        """`jobs` says how many have each layout."""
        return np.bincount(
            self.group_shape, jobs[self.group_layout] * self.group_workers, len(self.shapes.need)
        ).astype(float)

    def order(self, layout: int) -> Sequence[int]:
        """The positions of a layout's groups, the hardest to place first."""
        groups, shapes = self.all[layout].groups, self.shapes
        if len(groups) == 1:
            return (0,)
        choosy = [(-shapes.size[s], len(shapes.pool_types[shapes.pool[s]]), -shapes.bulk[s]) for s, _ in groups]
        return sorted(range(len(groups)), key=choosy.__getitem__)


def compile_layouts(variants: Variants, cluster: Cluster) -> tuple[Layouts, Ints]:
    """Return the layouts, and each variant's."""
    known = cluster.resources[: cluster.share_resource or None]
    level_of = {name: level * bool(cluster.domain[level].any()) for level, name in enumerate(cluster.levels)}
    pools: dict[tuple[int, ...], int] = {}
    shapes: dict[tuple[float, ...], int] = {}
    seen: dict[Hashable, int] = {}

    types_named = defaultdict[str | None, list[int]](list)
    for each, name in enumerate(cluster.types):
        types_named[name].append(each)

    @cache
    def pool_of(admitted: frozenset[int], named: tuple[tuple[str, ...], ...]) -> int:
        types = admitted.intersection(
            *({each for name in names for each in types_named[name]} for names in named if names)
        )
        return pools.setdefault(tuple(sorted(types)), len(pools))

    def shape_of(parts: Sequence[WorkerGroup], admitted: frozenset[int], together: bool) -> int:
        need = dict.fromkeys(known, 0.0)
        for part in parts:
            for name, amount in part.resources.items():
                if name in need:
                    need[name] += amount * part.count if together else amount
                elif amount:
                    admitted = frozenset()
        return shapes.setdefault((pool_of(admitted, tuple([p.gpu_types for p in parts])), *need.values()), len(shapes))

    layouts: dict[tuple[tuple[tuple[int, int], ...], int, bool], int] = {((), 0, False): IDLE}
    distinct, position = one_of_each(variants.all, zip(variants.form, map(itemgetter(1), variants.all)))
    layout_of_variant = []
    for plan, admitted in distinct:
        groups, workers = [], 0
        for group in plan.workers:
            key = (admitted, group.gpu_type, *group.resources.items())
            shape = seen.get(key)
            if shape is None:
                shape = seen[key] = shape_of((group,), admitted, together=False)
            groups.append((shape, group.count))
            workers += group.count
        if workers > 1 and plan.span == "node" and not (plan.distinct_nodes or shares_gpus(plan)):
            groups, workers = [(shape_of(plan.workers, admitted, together=True), 1)], 1
        layout = tuple(groups), level_of[plan.span] if workers > 1 else 0, workers > 1 and plan.distinct_nodes
        layout_of_variant.append(layouts.setdefault(layout, len(layouts)))

    listed = [Layout(tuple(map(Group._make, groups)), level, distinct) for groups, level, distinct in layouts]
    table = np.array(list(shapes), dtype=float).reshape(len(shapes), 1 + len(known))
    tabulated = _tabulate(listed, _describe_shapes(table, list(pools), cluster), cluster)
    return tabulated, np.array(layout_of_variant, dtype=np.intp)[position]


def shares_gpus(plan: Plan) -> bool:
    return any([group.resources.get("gpu", 0.0) % 1 for group in plan.workers])


def _describe_shapes(table: Floats, named_types: Sequence[Sequence[int]], cluster: Cluster) -> Shapes:
    # Shares are rounded up to binary fractions, whose sums are exact.
    whole, share = np.floor(table[:, 1]), np.ceil(table[:, 1] % 1 * 2.0**40) / 2.0**40
    need = cluster.in_units(np.column_stack((whole, table[:, 2:], *[table[:, 1]] * bool(cluster.share_resource))))
    named = np.zeros((len(named_types), len(cluster.types)), dtype=bool)
    for i, types in enumerate(named_types):
        named[i, list(types)] = True
    per_kind = slots(need, cluster.kind_capacity)
    per_kind[share > 0] = np.minimum(
        per_kind[share > 0], DEVICE // share[share > 0, None] * cluster.kind_capacity[:, 0]
    )
    census = np.zeros((len(cluster.types), len(cluster.kind_capacity)), dtype=np.float32)
    np.add.at(census, (cluster.type, cluster.kind), 1)
    roomy = (per_kind > 0).astype(np.float32) @ census.T > 0
    usable = named[table[:, 0].astype(np.intp)]
    # A shape that fits nowhere keeps its types, for the explanation.
    usable &= roomy | ~(usable & roomy).any(axis=1, keepdims=True)
    first, pool = unique_rows(np.packbits(np.c_[usable, usable[:, :0].any(axis=1)], axis=1, bitorder="little"))
    accepts = usable[first]
    pool_types = [tuple(np.flatnonzero(types).tolist()) for types in accepts]
    nodes = (accepts @ census).astype(float)
    typical = nodes @ cluster.kind_capacity / np.maximum(nodes.sum(axis=1), 1)[:, None]
    bulk = np.round((need / np.maximum(typical[pool], 1e-9)).max(axis=1, initial=0), 6)
    return Shapes(
        need,
        cluster.pack(need),
        need[:, 0].astype(int).tolist(),
        share.tolist(),
        whole + share,
        pool.tolist(),
        pool_types,
        accepts,
        bulk,
        per_kind,
        nodes,
    )


def _tabulate(layouts: Sequence[Layout], shapes: Shapes, cluster: Cluster) -> Layouts:
    count = len(layouts)
    lengths = [len(layout.groups) for layout in layouts]
    owner = np.arange(count).repeat(lengths)
    flat = [number for layout in layouts for group in layout.groups for number in group]
    shape, workers = np.array(flat, dtype=np.intp).reshape(-1, 2).T
    level = np.array([layout.level for layout in layouts])
    distinct = np.array([layout.distinct for layout in layouts])
    gpus = np.bincount(owner, shapes.size[shape] * workers, count).astype(float)

    pool = np.array(shapes.pool, dtype=np.intp)[shape]
    per_node = np.minimum(shapes.slots[shape], np.where(distinct[owner], 1, np.inf)[:, None])
    short = (per_node * shapes.nodes[pool]).sum(axis=1) < workers
    may_fit = np.bincount(owner, short, count) == 0
    for each in np.unique(level[level > 0]).tolist():
        first, alike = unique_rows(np.column_stack((cluster.type, cluster.kind)))
        census = np.zeros((cluster.domain[each].max() + 1, len(first)))
        np.add.at(census, (cluster.domain[each], alike), 1)
        bound = np.flatnonzero(level[owner] == each)
        suited = per_node[bound][:, cluster.kind[first]] * shapes.accepts[:, cluster.type[first]][pool[bound]]
        holds = suited @ census[unique_rows(census)[0]].T >= workers[bound, None]
        firsts = np.searchsorted(owner[bound], np.flatnonzero(level == each))
        may_fit[level == each] &= np.logical_and.reduceat(holds, firsts).any(axis=1)
    start = np.cumsum([0, *lengths])
    first_need = [0, *(shapes.packed[layout.groups[0].shape] for layout in layouts[1:])]
    return Layouts(
        layouts,
        shapes,
        start,
        owner,
        shape,
        workers,
        first_need,
        np.bincount(owner, workers, count).astype(float),
        gpus,
        level,
        distinct,
        may_fit,
    )
