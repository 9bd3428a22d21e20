"""Turn a choice of options into nodes, losing as little of its value as packing allows."""

from itertools import islice

import numpy as np

from rubick_opt.objectives.offers import Ints
from rubick_opt.solver.clearing import Clearing
from rubick_opt.solver.cluster import unique_rows
from rubick_opt.solver.layouts import IDLE
from rubick_opt.solver.packing import Packing
from rubick_opt.solver.problem import Hosts, Problem
from rubick_opt.solver.relaxation import Goal, Quote

_MOVE_COST = 1e-12  # so that jobs which restart for free still move as seldom as possible


def place(packing: Packing, choice: Ints, goal: Goal, quote: Quote, urgency: Ints) -> list[int]:
    """Seat the jobs in an empty packing as `choice` has them, and return those that found no room.

    Jobs that stay sit down first, but only on sufferance: a bulkier job may move them. Fixing them for good would
    leave no whole node for a gang. Layouts of greater `urgency` go first, whatever their bulk.
    """
    problem = packing.problem
    # Where moving is free, a choice may have a job start its own plan anew for no reason.
    indifferent = (choice == problem.restart) & (goal.value[choice] == goal.value[problem.stay])
    choice = np.where(indifferent, problem.stay, choice)
    jobs = np.flatnonzero(problem.layout[choice] != IDLE)
    options, fresh = choice[jobs], np.where(choice == problem.stay, problem.restart, choice)[jobs]
    layouts = problem.layout[options]
    difficulty = _difficulty(problem)[layouts] + urgency[layouts] * len(urgency)
    surplus = quote.loss_if_idle(problem)[jobs]
    turn = np.lexsort((-surplus, -difficulty))
    bonus = goal.value[options] - goal.value[fresh] + _MOVE_COST
    columns = (jobs, options, fresh, layouts, bonus, goal.value[options] - bonus, surplus)
    queue = list(zip(*(column[turn].tolist() for column in columns)))

    movable: dict[int, float] = {}
    steering = _Steering(packing)
    for job, option, anew, layout, price, *_ in queue:
        home = problem.home[job]
        if option != anew and home and packing.seat(job, option, layout, home):
            movable[job] = price
            if layout in steering.flexible:
                steering.charge(layout, home)
    # Nobody is moved for a worker of their own size, so those stop being movable when their size comes up.
    levels = difficulty[turn].tolist()
    clearing = Clearing(packing, movable)

    def find(layout: int, budget: float) -> Hosts | None:
        # Clearing remembers which racks are hopeless, so it finds even a free one sooner.
        in_rack = problem.layouts.all[layout].in_rack
        if not in_rack and (hosts := packing.find(layout)):
            return hosts
        room = clearing.make_room(layout, budget)
        if room is None:
            return packing.find(layout) if in_rack else None
        for _, _, left, nodes in room[1]:
            if left in steering.flexible:
                steering.charge(left, nodes, -1)
        return room[0]

    failed, fixed = [], 0
    for position, (job, _, option, layout, _, value, surplus) in enumerate(queue):
        while fixed < len(queue) and levels[fixed] >= levels[position]:
            movable.pop(queue[fixed][0], None)
            fixed += 1
        if packing.layout[job] != IDLE:
            continue
        hosts = None
        if packing.within_limit(job, layout):
            budget = max(value, surplus, 1e-6)
            if layout in steering.flexible:
                steering.narrow(layout)
                hosts = find(layout, budget)
                steering.widen()
            hosts = hosts or find(layout, budget)
        if not hosts or not packing.seat(job, option, layout, hosts):
            failed.append(job)
        elif layout in steering.flexible:
            steering.charge(layout, hosts)
    return failed


class _Steering:
    """Holds workers that accept several GPU types to their pool's quota on each."""

    def __init__(self, packing: Packing) -> None:
        self._packing, self._layouts = packing, packing.problem.layouts
        self._quota: list[list[float]] = packing.demand.quota.tolist()
        layouts = self._layouts
        types = layouts.shapes.accepts.sum(axis=1)[layouts.shapes.pool][layouts.group_shape]
        self.flexible = set(layouts.group_layout[types > 1].tolist())

    def narrow(self, layout: int) -> None:
        shapes = self._layouts.shapes
        for shape, workers in self._layouts.all[layout].groups:
            quota, types = self._quota[shapes.pool[shape]], shapes.pool_types[shapes.pool[shape]]
            enough = tuple([each for each in types if quota[each] >= shapes.gpus[shape] * workers - 1e-6])
            self._packing.open_types[shapes.pool[shape]] = enough or tuple([each for each in types if quota[each] > 0])

    def widen(self) -> None:
        self._packing.open_types[:] = self._layouts.shapes.pool_types

    def charge(self, layout: int, hosts: Hosts, sign: int = 1) -> None:
        shapes, nodes = self._layouts.shapes, iter(hosts)
        for shape, workers in self._layouts.all[layout].groups:
            for node in islice(nodes, workers):
                self._quota[shapes.pool[shape]][self._packing.type[node]] -= sign * shapes.gpus[shape]


def _difficulty(problem: Problem) -> Ints:
    """A rank per layout: by its bulkiest worker, then gangs bound to a rack by size, then by how few nodes suit it."""
    layouts = problem.layouts
    shapes, count = layouts.shapes, len(layouts.all)
    bulk, suited = np.zeros(count), np.full(count, np.inf)
    np.maximum.at(bulk, layouts.group_layout, shapes.bulk[layouts.group_shape])
    np.minimum.at(
        suited, layouts.group_layout, ((shapes.slots > 0) @ np.bincount(problem.cluster.kind))[layouts.group_shape]
    )
    workers = np.bincount(layouts.group_layout, layouts.group_workers, count)
    bulk = np.minimum(np.where(layouts.in_rack, bulk * workers, bulk), 1)
    keys = workers * layouts.distinct, -suited, workers * layouts.in_rack, bulk.round(3)
    return unique_rows(np.column_stack(keys))[1]
