"""Reserve nodes for jobs that would otherwise starve, because smaller ones take each GPU as it comes free."""

import math
from collections.abc import Iterator

import numpy as np

from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.instance import Instance, Job, Reservation
from rubick_opt.solver.clearing import Clearing
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.devices import new_packing
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.problem import Problem

_UNKNOWN_SECONDS = 1e9
_MAX_TRIES = 8  # jobs looked at in vain


def reserve(offers: Offers, problem: Problem, solution: Solution) -> list[Reservation]:
    """For the first waiting jobs in line, the nodes that will be clear of what they cannot displace soonest."""
    instance, reservations = offers.instance, list[Reservation]()
    taken: set[int] = set()
    for tries, (job, bar) in enumerate(_in_line(instance, problem, solution)):
        if len(reservations) == instance.max_reservations or tries >= len(reservations) + _MAX_TRIES:
            break
        if found := _soonest(instance, problem, solution, job, bar, taken):
            nodes, seconds = found
            taken.update(nodes)
            name, names = instance.jobs[job].name, [instance.nodes[node].name for node in nodes]
            reservations.append(Reservation(f"for {name}", names, seconds, job=name, min_priority=bar))
    return reservations


def _in_line(instance: Instance, problem: Problem, solution: Solution) -> Iterator[tuple[int, int]]:
    """Waiting jobs that outrank another or have waited long, and the least priority that may use their nodes."""
    jobs, patience = instance.jobs, instance.reserve_after_seconds
    patience = math.inf if patience is None else patience
    lowest = min([job.priority for job in jobs])
    waiting = np.flatnonzero((solution.choice == problem.idle) & (np.diff(problem.start)[problem.cohort] > 1)).tolist()
    line = [
        i for i in waiting if (jobs[i].priority > lowest or jobs[i].age_seconds >= patience) and not jobs[i].running
    ]
    for index in sorted(line, key=lambda i: (-jobs[i].priority, -jobs[i].age_seconds, jobs[i].name)):
        yield index, jobs[index].priority + (jobs[index].age_seconds >= patience)


def _soonest(
    instance: Instance, problem: Problem, solution: Solution, job: int, bar: int, taken: set[int]
) -> tuple[list[int], float] | None:
    owner, standing = instance.jobs[job], problem.ranking.standing[solution.choice]
    options = np.arange(problem.idle[job] + 1, problem.start[problem.cohort[job] + 1])
    own_standing = problem.ranking.standing[options].max()
    packing, seconds = new_packing(problem, Demand(problem, problem.idle)), {}
    for other in np.flatnonzero(solution.choice != problem.idle).tolist():
        option, rival = int(solution.choice[other]), instance.jobs[other]
        barred = not problem.kept[option] and rival.priority < bar
        if barred and standing[other] > own_standing:  # a guarantee or a quota gives it the better claim
            taken = taken | set(solution.hosts[other])
        # A newcomer that the reservation will bar is not in the way.
        if standing[other] >= own_standing and (rival.running or not barred or standing[other] > own_standing):
            packing.seat(other, option, int(problem.layout[option]), solution.hosts[other], solution.devices.get(other))
            seconds[other] = _seconds_in_the_way(rival, owner, bool(problem.kept[option]))
    packing.spare = math.inf
    prices = {other: left + 1 for other, left in seconds.items() if taken.isdisjoint(solution.hosts[other])}
    for layout in sorted(set(problem.layout[options].tolist()), key=problem.layouts.gpus.__getitem__):
        if packing.over_limit(job, layout) is None:
            hosts = packing.find(layout)
            room = (hosts, []) if hosts else Clearing(packing, prices).make_room(layout, math.inf)
            if room and taken.isdisjoint(room[0]):
                wait = max([seconds[other] for other, _ in room[1]], default=0.0)
                # With no time to count on, nobody can promise to be gone by then.
                return sorted(set(room[0])), wait if wait < _UNKNOWN_SECONDS else 0.0
    return None


def _seconds_in_the_way(rival: Job, owner: Job, kept: bool) -> float:
    elapsed = rival.running.elapsed_seconds if rival.running and kept else -rival.restart_seconds
    ends = _UNKNOWN_SECONDS if rival.time_limit_seconds is None else rival.time_limit_seconds
    if rival.disruption == "any" and rival.priority < owner.priority and not (rival.guaranteed or rival.min_throughput):
        ends = min(ends, rival.min_run_seconds or ends)
    return _UNKNOWN_SECONDS if ends >= _UNKNOWN_SECONDS else max(ends - elapsed, 0.0)
