"""`solve` and `verify`."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from rubick_opt.loading import InstanceLike, as_instance
from rubick_opt.objectives.offers import list_offers
from rubick_opt.objectives.values import objective_named
from rubick_opt.problem.decision import Decision, conclude
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.verification import check_decision
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.decoding import decode
from rubick_opt.solver.levels import optimise
from rubick_opt.solver.problem import compile_problem


def solve(
    instance: InstanceLike, objective: str = "jct", *, gap: float | None = None, time_limit: float = 10.0
) -> Decision:
    """Decide which jobs run, under which plan and on which nodes. The decision is verified before it is returned.

    Parameters
    ----------
    instance
        An Instance, or a mapping in the format of an instance file.
    objective
        "jct" aims at the least mean completion time over successive rounds; "throughput" at the most weighted speed.
    gap
        Work until this relative gap is proven or time is up. Without it, effort is bounded by a count of work,
        which usually proves 1% or better.
    time_limit
        In seconds. A first decision is always completed, however short the limit.
    """
    began = time.perf_counter()
    check_settings(objective, gap, time_limit)
    instance = as_instance(instance)
    clock = Clock(began + time_limit)
    # HiGHS ties its settings to the calling thread and holds up Ctrl-C there, so it gets a thread of its own.
    executor = ThreadPoolExecutor(1, "rubick_opt")
    try:
        decision = executor.submit(_decide, instance, objective, gap, clock).result()
    finally:
        clock.cancelled.set()
        executor.shutdown(wait=False)
    check_decision(instance, decision)
    return msgspec.structs.replace(decision, seconds=time.perf_counter() - began)


def verify(instance: InstanceLike, decision: Decision | Mapping[str, Any]) -> None:
    """Raise InvalidDecisionError unless the decision obeys every hard rule and reports itself truthfully."""
    try:
        checked = msgspec.convert(decision, Decision)
    except msgspec.ValidationError as error:
        raise InvalidDecisionError(f"not a decision: {error}") from None
    check_decision(as_instance(instance), checked)


def check_settings(objective: str, gap: float | None, time_limit: float) -> None:
    objective_named(objective)
    if gap is not None and not 0 <= gap <= 1:
        raise ValueError(f"gap: expected a fraction from 0 to 1, such as 0.01 for 1%, got {gap!r}")
    if not time_limit >= 0:
        raise ValueError(f"time limit: expected 0 or more seconds, got {time_limit!r}")


def _decide(instance: Instance, objective: str, gap: float | None, clock: Clock) -> Decision:
    if not instance.jobs:
        return conclude(
            instance,
            (),
            (),
            objective_name=objective,
            objective=0.0,
            bound=0.0,
            guarantees_proven=True,
            stopped_by="gap",
        )
    began = time.perf_counter()
    offers = list_offers(instance)
    values = objective_named(objective)(offers)
    problem = compile_problem(offers, values)
    # Decoding and verifying take about as long as compiling did.
    result = optimise(problem, gap, clock.sooner(time.perf_counter() - began))
    return decode(offers, values, problem, result, objective)
