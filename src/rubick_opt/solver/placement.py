"""Turn a choice of options into nodes, losing as little of its value as packing allows."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from rubick_opt.objectives.offers import Ints
from rubick_opt.solver.clearing import Clearing
from rubick_opt.solver.layouts import IDLE, Layouts
from rubick_opt.solver.packing import Packing, Solution
from rubick_opt.solver.relaxation import Goal, Quote

_MOVE_COST = 1e-12  # so that jobs which restart for free still move as seldom as possible
_ALTERNATIVES = 4


def place(packing: Packing, choice: Ints, goal: Goal, quote: Quote) -> list[int]:
    """Seat the waiting jobs as `choice` has them, and return those that found no room.

    Jobs that stay sit down first, but only on sufferance: a bulkier job may move them. Fixing them for good would
    leave no whole node for a gang.
    """
    problem = packing.problem
    pending = (problem.layout[choice] != IDLE) & (np.array(packing.layout) == IDLE)
    jobs = np.flatnonzero(pending)
    options, fresh = choice[jobs], problem.fresh[choice[jobs]]
    layouts = problem.layout[options]
    difficulty = _difficulty(problem.layouts)[layouts]
    turn = np.lexsort((-quote.surplus[problem.cohort[jobs]], -difficulty))
    bonus = goal.value[options] - goal.value[fresh] + _MOVE_COST
    columns = (jobs, options, fresh, layouts, bonus, goal.value[options] - bonus, quote.surplus[problem.cohort[jobs]])
    queue = list(zip(*(column[turn].tolist() for column in columns)))

    movable: dict[int, float] = {}
    for job, option, anew, layout, price, *_ in queue:
        home = problem.home[job]
        if option != anew and home and packing.seat(job, option, layout, home):
            movable[job] = price
    # Nobody is moved for a worker of their own size, so those stop being movable when their size comes up.
    levels = difficulty[turn].tolist()
    clearing = Clearing(packing, movable)
    failed, fixed = [], 0
    for position, (job, _, option, layout, _, value, surplus) in enumerate(queue):
        while fixed < len(queue) and levels[fixed] >= levels[position]:
            movable.pop(queue[fixed][0], None)
            fixed += 1
        if packing.layout[job] != IDLE:
            continue
        hosts = packing.find(layout) if packing.within_limit(job, layout) else ()
        if hosts is None and (room := clearing.make_room(layout, max(value, surplus, 1e-6))):
            hosts = room[0]
        if not hosts or not packing.seat(job, option, layout, hosts):
            failed.append(job)
    return failed


def _difficulty(layouts: Layouts) -> Ints:
    """A rank per layout: by its bulkiest worker, then gangs bound to a rack by size, then the choosy about types."""
    shapes, count = layouts.shapes, len(layouts.all)
    bulk, types = np.zeros(count), np.zeros(count)
    np.maximum.at(bulk, layouts.group_layout, shapes.bulk[layouts.group_shape])
    np.maximum.at(types, layouts.group_layout, shapes.accepts.sum(axis=1)[shapes.pool][layouts.group_shape])
    workers = np.bincount(layouts.group_layout, layouts.group_workers, count)
    key = np.round(bulk, 3) * 1e12 + np.minimum(workers, 999) * (layouts.in_rack * 1e6 + layouts.distinct * 1e3) - types
    return np.unique(key, return_inverse=True)[1]


def repair(packing: Packing, failed: Sequence[int], goal: Goal, quote: Quote) -> None:
    """Give jobs that found no room their next best options, evicting jobs that are worth less."""
    problem, value = packing.problem, goal.value
    if not failed:
        return
    choice = np.array(packing.option)
    optional = np.flatnonzero((choice != problem.idle) & np.isfinite(value[problem.idle]))
    clearing = Clearing(packing, dict(zip(optional.tolist(), value[choice[optional]].tolist())))
    surplus = np.where(np.isfinite(value[problem.idle]), quote.surplus[problem.cohort], np.inf)
    queue = [(-surplus[job], job) for job in failed]
    heapq.heapify(queue)
    while queue:
        _, job = heapq.heappop(queue)
        cohort = problem.cohort[job]
        first, end = problem.start[cohort], problem.start[cohort + 1]
        required = value[first] == -math.inf
        ranked = first + 1 + np.argsort(-quote.reduced[first + 1 : end], kind="stable")
        ranked = ranked[(quote.reduced[ranked] > quote.reduced[first]) & ~problem.kept[ranked]][:_ALTERNATIVES]
        tries = [(o, layout) for o, layout in zip(ranked.tolist(), problem.layout[ranked].tolist())]
        tries = [(option, layout) for option, layout in tries if packing.within_limit(job, layout)]
        if any((hosts := packing.find(layout)) and packing.seat(job, option, layout, hosts) for option, layout in tries):
            continue
        for option, layout in tries:
            if room := clearing.make_room(layout, math.inf if required else value[option]):
                packing.seat(job, option, layout, room[0])
                for victim, *_ in room[1]:
                    heapq.heappush(queue, (-surplus[victim], victim))
                break


def anchor(packing: Packing, goal: Goal, fallback: Solution) -> None:
    """Send required jobs that still wait to their seats in `fallback`. Those seats fit together, so this cannot fail."""
    problem = packing.problem
    required = ~np.isfinite(goal.value[problem.idle])
    homeless = np.flatnonzero(required & (np.array(packing.layout) == IDLE)).tolist()
    anchored: set[int] = set()

    def evict_one_of(jobs: Sequence[int]) -> None:
        victim = min((j for j in jobs if j not in anchored), key=lambda j: (required[j], goal.value[packing.option[j]]))
        packing.release(victim)
        if required[victim]:
            homeless.append(victim)

    guards = problem.cluster.guards
    while homeless:
        job = homeless.pop()
        option, hosts = int(fallback.choice[job]), fallback.hosts[job]
        layout = int(problem.layout[option])
        for node, load in packing.loads(layout, hosts):
            while (packing.free[node] - load) & guards != guards:
                evict_one_of(list(packing.residents[node]))
        while not packing.within_limit(job, layout):
            colleagues = np.flatnonzero(problem.tenant == problem.tenant[job]).tolist()
            evict_one_of([each for each in colleagues if packing.gpus[packing.layout[each]]])
        packing.seat(job, option, layout, hosts)
        anchored.add(job)
