"""One round from start to finish: admission, the search, and the decision."""

import time
from dataclasses import dataclass, replace

import numpy as np

from rubick_opt.collector import collector_paused
from rubick_opt.objectives.catalogue import Appraisal, Objective
from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.decision import Decision
from rubick_opt.problem.instance import Instance
from rubick_opt.solver.admission.holds import NO_HOLD, Holds, running_holds
from rubick_opt.solver.admission.outcome import Admission, admit
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.params import DEFAULT_PARAMS, Params
from rubick_opt.solver.placement.devices import unpacked
from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.placement.transfer import transferred
from rubick_opt.solver.presolve.problem import Problem, compile_problem
from rubick_opt.solver.presolve.solution import Solution
from rubick_opt.solver.report.decoding import decode
from rubick_opt.solver.report.forecast import expected_starts, has_known_ends
from rubick_opt.solver.search.compaction import oldest_first
from rubick_opt.solver.search.lexicographic import Result, optimise


@dataclass(frozen=True)
class Round:
    decision: Decision
    offers: Offers  # of the instance with the solver's own reservations
    problem: Problem
    result: Result
    admission: Admission | None = None


def decide(
    instance: Instance, objective: Objective, gap: float | None, clock: Clock, params: Params = DEFAULT_PARAMS
) -> Round:
    """The instance must have a job."""
    appraisal = objective.appraise(instance)
    holds, offers = running_holds(appraisal), appraisal.offers
    began = time.perf_counter()
    with collector_paused():
        problem = base = compile_problem(appraisal, holds.allotment(offers), params=params)
        search_clock = clock.sooner(_seconds_to_report(began))
        admission = admit(appraisal, base, holds, search_clock.share(0.5))
    if admission is None:
        result = optimise(base, gap, search_clock)
    else:
        reserved, problem, result = _search(appraisal, base, admission.solution, base, admission, gap, search_clock)
        while revised := _revised(admission, offers, problem, result.solution):
            admission = revised
            reserved, problem, result = _search(appraisal, problem, result.solution, base, admission, gap, search_clock)
        appraisal = reserved
    with collector_paused():
        result = replace(result, solution=oldest_first(problem, result.solution, offers.per_job("age_seconds")))
        starts = {}
        if has_known_ends(instance):
            placements = result.solution
            if problem is not base:  # later jobs may use the nodes that are reserved now
                placements = transferred(offers, problem, placements, base, np.arange(len(instance.jobs))).snapshot()
            starts = expected_starts(offers, base, placements, admission.start_seconds if admission else {})
        decision = decode(appraisal, problem, result, objective.name, clock, admission, starts)
    return Round(decision, appraisal.offers, problem, result, admission)


def _seconds_to_report(began: float) -> float:
    """Decoding and verifying take about twice as long as compiling did."""
    return 2 * (time.perf_counter() - began)


def _search(
    appraisal: Appraisal,
    source: Problem,
    solution: Solution,
    base: Problem,
    admission: Admission,
    gap: float | None,
    clock: Clock,
) -> tuple[Appraisal, Problem, Result]:
    """Under the terms of admission, starting from a solution of `source` that honours them."""
    offers, instance = appraisal.offers, appraisal.offers.instance
    with collector_paused():
        appraisal = replace(
            appraisal, offers=offers.with_reservations((*instance.reservations, *admission.reservations))
        )
        allotment = admission.holds.allotment(offers, admission.allowed)
        problem = compile_problem(
            appraisal,
            allotment,
            admission.caps,
            base.guarantee,
            is_admitted=admission.is_fair_share,
            earlier=source if admission.reservations else base,
            params=base.params,
        )
        jobs = np.arange(len(instance.jobs))
        if source is base and not admission.is_fair_share:  # what admission merely tried out is left to the search
            jobs = np.flatnonzero(
                admission.holds.stays
                | (admission.holds.least_gpus >= 0)
                | (np.array(base.guarantee) > 0)
                | np.array([job.protection != "any" for job in instance.jobs])
            )
        start = transferred(offers, source, solution, problem, jobs)
    return appraisal, problem, optimise(problem, gap, clock, start=start, is_revision=source is not base)


def _revised(admission: Admission, offers: Offers, problem: Problem, solution: Solution) -> Admission | None:
    """Without the terms that now only keep room idle, if there are any. Each job keeps what the search gave it."""
    runs = problem.offer[solution.choice] >= 0
    started = (
        {offers.instance.jobs[job].name for job in np.flatnonzero(runs).tolist()} if admission.reservations else ()
    )
    reservations = tuple([each for each in admission.reservations if each.job not in started])
    is_capped_in_vain = bool(admission.caps) and _fits_but_for_caps(problem, unpacked(problem, solution))
    if reservations == admission.reservations and not is_capped_in_vain:
        return None
    holds = admission.holds
    if is_capped_in_vain:
        holds = Holds(holds.stays, np.where(runs, problem.layouts.gpus[problem.layout[solution.choice]], NO_HOLD))
    else:
        had_reservation = {each.job for each in admission.reservations}
        is_next = runs & np.array([job.name in had_reservation for job in offers.instance.jobs])
        holds = Holds(holds.stays, np.where(is_next, np.maximum(holds.least_gpus, 0), holds.least_gpus))
    return replace(admission, holds=holds, reservations=reservations, caps=() if is_capped_in_vain else admission.caps)


def _fits_but_for_caps(problem: Problem, packing: Packing) -> bool:
    waiting = np.flatnonzero(np.array(packing.option) == problem.idle)
    options, position = problem.options_of(problem.job_class[waiting])
    layout, is_share = problem.layout[options], problem.constraints.is_share
    free_gpus = problem.cluster.capacity[:, 0].sum() - problem.layouts.gpus[packing.layout].sum()
    at = np.flatnonzero((problem.offer[options] >= 0) & (problem.layouts.gpus[layout] <= free_gpus + 1e-9))
    has_room: dict[int, bool] = {}
    for job, each in zip(waiting[position[at]].tolist(), layout[at].tolist()):
        if each not in has_room:
            has_room[each] = packing.find(each) is not None
        if has_room[each] and all([
            is_share[i] or packing.held[i] + amount <= problem.constraints.limit[i]
            for i, amount in packing.row_usage(job, each)
        ]):  # fmt: skip
            return True
    return False
