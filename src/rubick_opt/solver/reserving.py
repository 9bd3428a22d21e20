"""Reserve nodes for jobs that would otherwise starve, because smaller ones take each GPU as it comes free."""

import math

import numpy as np

from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.instance import Instance, Job, Reservation
from rubick_opt.solver.clearing import Clearing
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.devices import new_packing
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.problem import Problem

_UNKNOWN_SECONDS = 1e9
_MAX_TRIES = 4  # jobs looked at in vain


def reserve(offers: Offers, problem: Problem, solution: Solution) -> list[Reservation]:
    """For the first waiting jobs of the highest classes, the nodes that will be clear soonest."""
    instance, jobs, reservations = offers.instance, offers.instance.jobs, list[Reservation]()
    job_class = problem.ranking.cohort_class[problem.cohort]
    waits = (solution.choice == problem.idle) & (np.diff(problem.start)[problem.cohort] > 1) & (job_class > 0)
    line = [index for index in np.flatnonzero(waits).tolist() if not jobs[index].running]
    line.sort(key=lambda index: (-job_class[index], -jobs[index].age_seconds, jobs[index].name))
    taken: set[int] = set()
    for tries, index in enumerate(line):
        if len(reservations) == instance.max_reservations or tries >= len(reservations) + _MAX_TRIES:
            break
        if found := _soonest(instance, problem, solution, index, taken):
            nodes, seconds = found
            taken.update(nodes)
            job, names = jobs[index], [instance.nodes[node].name for node in nodes]
            # With no time to count on, the nodes could idle for ever. Jobs that it can preempt do it no harm.
            terms = (
                {"starts_in_seconds": seconds} if seconds < _UNKNOWN_SECONDS else {"open_below_priority": job.priority}
            )
            reservations.append(Reservation(f"for {job.name}", names, job=job.name).replace(**terms))
    return reservations


def _soonest(
    instance: Instance, problem: Problem, solution: Solution, job: int, taken: set[int]
) -> tuple[list[int], float] | None:
    owner, standing = instance.jobs[job], problem.ranking.standing[solution.choice].tolist()
    options = np.arange(problem.idle[job] + 1, problem.start[problem.cohort[job] + 1])
    own_standing, taken = problem.ranking.standing[options].max(), taken.copy()
    packing, seconds = new_packing(problem, Demand(problem, problem.idle)), {}
    seats = zip(solution.choice.tolist(), problem.layout[solution.choice].tolist(), solution.hosts)
    for other, seat in enumerate(seats):
        kept = seat[0] == packing.stay[other]
        # A newcomer that ranks no higher is what the reservation keeps out.
        if seat[2] and (standing[other] > own_standing or (kept and problem.ranking.must_keep)):
            packing.seat(other, *seat, solution.devices.get(other))
            seconds[other] = _seconds_in_the_way(instance.jobs[other], owner) if kept else math.inf
            taken.update(() if kept else seat[2])
    packing.spare = math.inf
    prices = {other: left + 1 for other, left in seconds.items() if taken.isdisjoint(solution.hosts[other])}
    for layout in sorted(set(problem.layout[options].tolist()), key=problem.layouts.gpus.__getitem__):
        if packing.over_limit(job, layout) is None:
            hosts = packing.find(layout)
            if hosts and not problem.ranking.is_old[job]:
                return None  # nothing is in its way but rivals of its class, which it can outbid or outlast
            room = (hosts, []) if hosts else Clearing(packing, prices).make_room(layout, math.inf)
            if room and taken.isdisjoint(room[0]):
                return sorted(set(room[0])), max([seconds[other] for other, _ in room[1]], default=0.0)
    return None


def _seconds_in_the_way(rival: Job, owner: Job) -> float:
    ends = _UNKNOWN_SECONDS if rival.time_limit_seconds is None else rival.time_limit_seconds
    if rival.disruption == "any" and rival.priority < owner.priority and not (rival.guaranteed or rival.min_throughput):
        ends = min(ends, rival.min_run_seconds or ends)
    elapsed = rival.running.elapsed_seconds if rival.running else 0.0
    return _UNKNOWN_SECONDS if ends >= _UNKNOWN_SECONDS else max(ends - elapsed, 0.0)
