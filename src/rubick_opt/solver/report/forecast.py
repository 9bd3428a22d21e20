"""When waiting jobs should start, if every job runs to its time limit and no other arrives."""

import heapq
import math
from collections.abc import Mapping

import numpy as np

from rubick_opt.objectives.offers import Offers
from rubick_opt.solver.placement.devices import unpacked
from rubick_opt.solver.placement.packing import Packing, Solution
from rubick_opt.solver.presolve.current_placement import Hosts
from rubick_opt.solver.presolve.problem import Problem

_MOST_JOBS = 100  # from the front of the line; further back, arrivals would make the figure worthless


def expected_starts(
    offers: Offers, problem: Problem, solution: Solution, reserved: Mapping[str, float]
) -> dict[int, float]:
    """In seconds, by job. `reserved` has the starts of the jobs with a reservation, which go first."""
    jobs, runs = offers.instance.jobs, problem.offer[solution.choice] >= 0
    if runs.all() or all([job.time_limit_seconds is None for job in jobs]):
        return {}
    ends = [
        (jobs[job].seconds_to_limit if kept else jobs[job].longest_run_seconds, job)
        for job, kept in zip(np.flatnonzero(runs).tolist(), problem.kept[solution.choice[runs]].tolist())
    ]
    ends = sorted([each for each in ends if each[0] < math.inf])
    if not ends:
        return {}
    gpus = problem.layouts.gpus[problem.layout]
    per_gpu = np.maximum.reduceat(problem.worth / np.maximum(gpus, 0.1), problem.start[:-1])[problem.cohort]
    is_reserved = np.array([job.name in reserved for job in jobs])
    line = np.lexsort((-offers.per_job("age_seconds"), -per_gpu, -offers.priority, ~is_reserved))
    packing, now, starts = unpacked(problem, solution), 0.0, {}
    never: set[tuple[int, int]] = set()
    for job in line[(~runs & problem.can_start)[line]][:_MOST_JOBS].tolist():
        first, end = problem.start[problem.cohort[job] : problem.cohort[job] + 2].tolist()
        option = first + 1 + int(gpus[first + 1 : end].argmin())
        layout = int(problem.layout[option])
        if (kind := (layout, int(problem.payers.of_job[job]))) in never:
            continue
        ended = []
        while not (hosts := _room(packing, job, layout)) and ends:
            seconds, other = heapq.heappop(ends)
            ended.append((seconds, other, packing.release(other)))
        if hosts and packing.seat(job, option, layout, hosts):
            now = max([now, *[seconds for seconds, _, _ in ended]])
            starts[job] = reserved.get(jobs[job].name, now)
            if jobs[job].longest_run_seconds < math.inf:
                heapq.heappush(ends, (now + jobs[job].longest_run_seconds, job))
        else:  # jobs without a limit are in its way, so it holds up nobody
            never.add(kind)
            for seconds, other, seat in ended:
                packing.seat(other, *seat)
                heapq.heappush(ends, (seconds, other))
    return {job: seconds for job, seconds in starts.items() if seconds}


def _room(packing: Packing, job: int, layout: int) -> Hosts | None:
    return packing.find(layout) if packing.over_limit(job, layout) is None else None
