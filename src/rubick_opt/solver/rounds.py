"""One round from start to finish."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from rubick_opt.objectives.offers import Offers, list_offers
from rubick_opt.objectives.values import objective_named
from rubick_opt.problem.access import bars
from rubick_opt.problem.decision import Decision
from rubick_opt.problem.instance import Instance
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.decoding import decode
from rubick_opt.solver.levels import Result, optimise
from rubick_opt.solver.problem import Problem, compile_problem
from rubick_opt.solver.reserving import reserve


@dataclass(frozen=True)
class Round:
    decision: Decision
    offers: Offers
    problem: Problem
    result: Result


def decide(instance: Instance, objective: str, gap: float | None, clock: Clock) -> Round:
    """The instance must have a job."""
    may_reserve = instance.max_reservations and (
        instance.reserve_after_seconds is not None or len({job.priority for job in instance.jobs}) > 1
    )
    first = _solve(instance, objective, gap, clock.share(0.6) if may_reserve else clock)
    reservations = tuple(reserve(first.offers, first.problem, first.result.solution)) if may_reserve else ()
    if not reservations:
        return first
    names = {each.name for each in instance.reservations}
    reservations = tuple(each for each in reservations if each.name not in names)
    reserved, last = instance.replace(reservations=(*instance.reservations, *reservations)), first
    jobs = {job.name: job for job in instance.jobs}
    if any(
        entry.action != "keep" and bars(each, jobs[entry.job], ()) and not set(each.nodes).isdisjoint(entry.nodes)
        for each in reservations
        for entry in first.decision.assignments
    ):
        last = _solve(reserved, objective, gap, clock)
        # A reservation is worth no protection and no guarantee.
        broken = [(len(each.decision.overridden), len(each.decision.unmet_guarantees)) for each in (first, last)]
        if broken[1] > broken[0]:
            return first
    return Round(replace(last.decision, reservations=reservations), last.offers, last.problem, last.result)


def _solve(instance: Instance, objective: str, gap: float | None, clock: Clock) -> Round:
    began = time.perf_counter()
    with _collector_paused():
        offers = list_offers(instance)
        values = objective_named(objective)(offers)
        problem = compile_problem(offers, values)
    # Decoding and verifying take about twice as long as compiling did.
    result = optimise(problem, gap, clock.sooner(2 * (time.perf_counter() - began)))
    with _collector_paused():
        return Round(decode(offers, values, problem, result, objective, clock), offers, problem, result)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Making many small objects sets off full collections, which in a large process take longer than solving."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
