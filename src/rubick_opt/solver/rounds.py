"""One round from start to finish."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rubick_opt.collector import collector_paused
from rubick_opt.objectives.catalogue import Appraisal, Objective
from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.access import bars
from rubick_opt.problem.decision import Decision
from rubick_opt.problem.instance import Instance, Reservation
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.decoding import decode
from rubick_opt.solver.levels import DEFAULT_GAP, Result, optimise
from rubick_opt.solver.problem import Problem, compile_problem
from rubick_opt.solver.reserving import reserve


@dataclass(frozen=True)
class Round:
    decision: Decision
    offers: Offers
    problem: Problem
    result: Result


def decide(instance: Instance, objective: Objective, gap: float | None, clock: Clock) -> Round:
    """The instance must have a job."""
    appraisal = objective.appraise(instance)

    def solve(reservations: Sequence[Reservation], gap: float | None) -> Round:
        reserved = instance.replace(reservations=(*instance.reservations, *reservations)) if reservations else instance
        offers = dataclasses.replace(appraisal.offers, instance=reserved) if reservations else appraisal.offers
        return solve_appraised(dataclasses.replace(appraisal, offers=offers), objective.name, gap, clock)

    has_classes = (
        instance.reserve_after_seconds is not None
        or appraisal.overdue is not None
        or len({job.priority for job in instance.jobs}) > 1
        or any(tenant.quota is not None for tenant in instance.tenants)
    )
    if not (instance.max_reservations and has_classes):
        return solve((), gap)
    # Who needs a reservation shows only in a decision without any.
    last = first = solve((), None)
    names = {each.name for each in instance.reservations}
    made = tuple(each for each in reserve(first.offers, first.problem, first.result.solution) if each.name not in names)
    if _turns_away(made, first.decision, instance):
        last = solve(made, gap)
        if _secured(last) < _secured(first):  # a reservation is worth no protection and no guarantee
            last, made = first, ()
    if last is first and gap is not None and _could_go_on(first.decision, gap):
        last = solve(made, gap)
    return dataclasses.replace(last, decision=replace(last.decision, reservations=made))


def _turns_away(reservations: Sequence[Reservation], decision: Decision, instance: Instance) -> bool:
    jobs = {job.name: job for job in instance.jobs} if reservations else {}
    return any(
        entry.action != "keep" and bars(each, jobs[entry.job], ()) and not set(each.nodes).isdisjoint(entry.nodes)
        for each in reservations
        for entry in decision.assignments
    )


def _could_go_on(decision: Decision, gap: float) -> bool:
    return decision.stopped_by == "stall" or (decision.stopped_by == "gap" and (decision.gap or 0) > gap)


def _secured(solved: Round) -> list[float]:
    """Less the protections overridden, then less the weight of guarantees unmet."""
    unmet = set(solved.decision.unmet_guarantees)
    return [
        -len(solved.decision.overridden),
        -sum(job.weight for job in solved.offers.instance.jobs if job.name in unmet),
    ]


def solve_appraised(
    appraisal: Appraisal, name: str, gap: float | None, clock: Clock, aim: float = DEFAULT_GAP
) -> Round:
    """Without `gap`, it aims at `aim` with bounded effort."""
    began = time.perf_counter()
    with collector_paused():
        problem = compile_problem(appraisal)
    # Decoding and verifying take about twice as long as compiling did.
    result = optimise(problem, gap, clock.sooner(2 * (time.perf_counter() - began)), aim)
    with collector_paused():
        return Round(decode(appraisal, problem, result, name, clock), appraisal.offers, problem, result)
