"""Who sits where, and best fit into what is left.

This is the sequential heart of the solver, so it works on plain lists and packed integers, not on arrays.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rubick_opt.objectives.offers import Ints
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.layouts import IDLE
from rubick_opt.solver.problem import Hosts, Problem

Picker = Callable[[int, Collection[int]], int | None]  # a node for a shape, other than some

_GLANCE = 24  # fitting rooms to compare before settling for the best of them


@dataclass(frozen=True)
class Solution:
    choice: Ints
    hosts: Sequence[Hosts]
    free: Sequence[int]  # per node: its packed room
    held: Sequence[float]  # GPUs per tenant


class Packing:
    """A valid placement that jobs can join and leave."""

    def __init__(self, problem: Problem, demand: Demand) -> None:
        cluster = problem.cluster
        self.problem, self.demand = problem, demand
        self.open_types = list(problem.layouts.shapes.pool_types)  # per pool; narrowing it steers flexible workers
        self.idle: list[int] = problem.idle.tolist()
        self.option = self.idle.copy()
        self.layout = [IDLE] * len(self.idle)
        self.hosts: list[Hosts] = [()] * len(self.idle)
        self.free = list(cluster.room)
        self.residents: list[dict[int, int]] = [{} for _ in self.free]  # per node: job to its packed load there
        self.held = [0.0] * len(problem.limit)
        self.tenant: list[int] = problem.tenant.tolist()
        self.gpus: list[float] = problem.layouts.gpus.tolist()
        self.type: list[int] = cluster.type.tolist()
        self.rack: list[int] = cluster.rack.tolist()
        self._first_need, self._limit = problem.layouts.first_need, problem.limit
        self._guards, self._gpu_mask = cluster.guards, cluster.gpu_mask
        self._layouts, self._shapes = problem.layouts.all, problem.layouts.shapes
        # Nodes by GPU type, free GPUs and exact room. Brought up to date only before a search.
        self._most_gpus = int(cluster.capacity[:, 0].max(initial=0))
        self._rooms: list[list[dict[int, dict[int, None]]]] = [
            [{} for _ in range(self._most_gpus + 1)] for _ in cluster.types
        ]
        self._filed = [0] * len(self.free)
        self._stale = dict.fromkeys(range(len(self.free)))

    def snapshot(self) -> Solution:
        return Solution(np.array(self.option, dtype=np.intp), self.hosts.copy(), self.free.copy(), self.held.copy())

    def within_limit(self, job: int, layout: int) -> bool:
        """Whether the tenant could afford this layout in place of the job's present one."""
        tenant = self.tenant[job]
        return self.held[tenant] + self.gpus[layout] - self.gpus[self.layout[job]] <= self._limit[tenant]

    def seat(self, job: int, option: int, layout: int, hosts: Hosts) -> bool:
        """Put a waiting job on these nodes, if there is room on them and in its tenant's limit."""
        tenant, gpus, free, guards = self.tenant[job], self.gpus[layout], self.free, self._guards
        if self.held[tenant] + gpus > self._limit[tenant]:
            return False
        loads = ((hosts[0], self._first_need[layout]),) if len(hosts) == 1 else self.loads(layout, hosts)
        for node, load in loads:
            if (free[node] - load) & guards != guards:
                return False
        for node, load in loads:
            free[node] -= load
            self.residents[node][job] = load
            self._stale[node] = None
        self.option[job] = option
        self.layout[job] = layout
        self.hosts[job] = hosts
        self.held[tenant] += gpus
        return True

    def release(self, job: int) -> tuple[int, int, Hosts]:
        """Make the job wait. Returns the arguments that seat it again."""
        was = self.option[job], self.layout[job], self.hosts[job]
        for node in was[2]:
            self.free[node] += self.residents[node].pop(job, 0)
            self._stale[node] = None
        self.held[self.tenant[job]] -= self.gpus[was[1]]
        self.option[job], self.layout[job], self.hosts[job] = self.idle[job], IDLE, ()
        return was

    def loads(self, layout: int, hosts: Hosts) -> Collection[tuple[int, int]]:
        """What the workers take from each of their nodes, which must be able to hold that when empty."""
        groups, packed = self._layouts[layout].groups, self._shapes.packed
        loads: dict[int, int] = {}
        first = 0
        for shape, workers in groups:
            for node in hosts[first : first + workers]:
                loads[node] = loads.get(node, 0) + packed[shape]
            first += workers
        return loads.items()

    def best_node(self, shape: int, avoid: Collection[int] = ()) -> int | None:
        """The fullest node on which one worker strands nothing, or else the one on which it strands least."""
        if self._stale:
            self._refile()
        shapes, guards = self._shapes, self._guards
        need, types = shapes.packed[shape], self.open_types[shapes.pool[shape]]
        best, least, looks = None, 1e18, _GLANCE
        for gpus in range(shapes.gpus[shape], self._most_gpus + 1):
            for gpu_type in types:
                for room, nodes in self._rooms[gpu_type][gpus].items():
                    if (room - need) & guards != guards:
                        continue
                    stranding = self.demand.stranding[gpu_type]
                    loss = stranding[room - need] - stranding[room]
                    if loss < least:
                        for node in nodes:
                            if node not in avoid:
                                best, least = node, loss
                                break
                    looks -= best is not None
                    if not looks:
                        return best
            if least <= 1e-5:
                break
        return best

    def best_racks(self, shape: int, workers: int, distinct: bool) -> Iterable[int]:
        """Racks with room for this many workers, those with the fullest nodes first."""
        self._refile()
        shapes, guards = self._shapes, self._guards
        need, types = shapes.packed[shape], self.open_types[shapes.pool[shape]]
        missing: defaultdict[int, int] = defaultdict(lambda: workers)
        for gpus in range(shapes.gpus[shape], self._most_gpus + 1):
            for gpu_type in types:
                for room, nodes in self._rooms[gpu_type][gpus].items():
                    fit = 0
                    while fit < (1 if distinct else workers) and (room := room - need) & guards == guards:
                        fit += 1
                    for node in nodes if fit else ():
                        rack = self.rack[node]
                        missing[rack] -= fit
                        if -fit < missing[rack] <= 0:
                            yield rack

    def find(self, layout: int) -> Hosts | None:
        """Nodes for all workers, by best fit. For a single group, None proves that there are none."""
        groups, in_rack, distinct = self._layouts[layout]
        if len(groups) == 1 and groups[0].workers == 1:
            node = self.best_node(groups[0].shape)
            return None if node is None else (node,)
        if not in_rack:
            return self.gather(layout, self.best_node)
        largest = groups[self.problem.layouts.order(layout)[0]]
        for rack in self.best_racks(*largest, distinct):
            if hosts := self.gather(layout, partial(self.fullest_of, self.problem.cluster.racks[rack])):
                return hosts
        return None

    def gather(self, layout: int, pick: Picker) -> Hosts | None:
        """Pick a node for each worker, the bulkiest first, holding its room until all are picked."""
        groups, _, distinct = self._layouts[layout]
        packed = self._shapes.packed
        picked: list[list[int]] = [[] for _ in groups]
        avoid: set[int] = set()
        try:
            for index in self.problem.layouts.order(layout):
                shape, workers = groups[index]
                for _ in range(workers):
                    node = pick(shape, avoid)
                    if node is None:
                        return None
                    self._shift(node, -packed[shape])
                    picked[index].append(node)
                    if distinct:
                        avoid.add(node)
            return tuple([node for nodes in picked for node in nodes])
        finally:
            for (shape, _), nodes in zip(groups, picked):
                for node in nodes:
                    self._shift(node, packed[shape])

    def fullest_of(self, nodes: Iterable[int], shape: int, avoid: Collection[int]) -> int | None:
        shapes, guards, free = self._shapes, self._guards, self.free
        need, types = shapes.packed[shape], self.open_types[shapes.pool[shape]]
        fitting = [n for n in nodes if (free[n] - need) & guards == guards and self.type[n] in types and n not in avoid]
        return min(fitting, key=lambda node: free[node] & self._gpu_mask, default=None)

    def _shift(self, node: int, amount: int) -> None:
        self.free[node] += amount
        self._stale[node] = None

    def _refile(self) -> None:
        for node in self._stale:
            rooms, before, room = self._rooms[self.type[node]], self._filed[node], self.free[node]
            if before == room:
                continue
            if before:
                by_room = rooms[before & self._gpu_mask]
                del by_room[before][node]
                if not by_room[before]:
                    del by_room[before]
            rooms[room & self._gpu_mask].setdefault(room, {})[node] = None
            self._filed[node] = room
        self._stale.clear()
