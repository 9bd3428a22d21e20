"""Find room after all for the jobs that placement left out."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from rubick_opt.solver.clearing import Clearing
from rubick_opt.solver.layouts import IDLE
from rubick_opt.solver.packing import Packing, Solution
from rubick_opt.solver.relaxation import Goal, Quote

_ALTERNATIVES = 4


def repair(packing: Packing, failed: Sequence[int], goal: Goal, quote: Quote) -> None:
    """Give jobs that found no room their next best options, evicting jobs that are worth less."""
    problem, value = packing.problem, goal.value
    if not failed:
        return
    choice = np.array(packing.option)
    optional = np.flatnonzero((choice != problem.idle) & np.isfinite(value[problem.idle]))
    clearing = Clearing(packing, dict(zip(optional.tolist(), value[choice[optional]].tolist())))
    surplus = quote.loss_if_idle(problem)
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
        if required and tries:
            _shed(packing, job, min((layout for _, layout in tries), key=packing.gpus.__getitem__), clearing.prices)
        tries = [(option, layout) for option, layout in tries if packing.within_limit(job, layout)]
        if any(
            (hosts := packing.find(layout)) and packing.seat(job, option, layout, hosts) for option, layout in tries
        ):
            continue
        for option, layout in tries:
            if room := clearing.make_room(layout, math.inf if required else value[option]):
                packing.seat(job, option, layout, room[0])
                for victim, *_ in room[1]:
                    heapq.heappush(queue, (-surplus[victim], victim))
                break


def _shed(packing: Packing, job: int, layout: int, prices: dict[int, float]) -> None:
    """Stop the job's cheapest colleagues among `prices` until its tenant can afford the layout."""
    if not packing.within_limit(job, layout):
        tenant = packing.tenant[job]
        colleagues = [each for each in prices if packing.tenant[each] == tenant and packing.gpus[packing.layout[each]]]
        for victim in sorted(colleagues, key=prices.__getitem__):
            packing.release(victim)
            del prices[victim]
            if packing.within_limit(job, layout):
                return


def anchor(packing: Packing, goal: Goal, fallback: Solution) -> None:
    """Send required jobs that still wait to their seats in `fallback`. Those fit together, so this cannot fail."""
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
