"""From the search's result to a Decision."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from rubick_opt.arrays import Flags
from rubick_opt.objectives.catalogue import Appraisal
from rubick_opt.objectives.offers import Offers, list_offers
from rubick_opt.problem.decision import Assignment, Decision, Waiting
from rubick_opt.problem.drafting import WorkerDevices, assign, conclude, hold
from rubick_opt.problem.instance import Instance, Plan
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.levels import Result
from rubick_opt.solver.market import list_prices
from rubick_opt.solver.obstacles import NEVER, PATIENT, Obstacles, possible
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.problem import Problem, compile_problem
from rubick_opt.solver.reasons import Reasons

_ROUNDING = 2.0**-36  # the most by which the search's values, relative to themselves, fall short of the true ones
_NOISE = 1e-5  # well above HiGHS's tolerances


def decode(appraisal: Appraisal, problem: Problem, result: Result, objective_name: str, clock: Clock) -> Decision:
    offers, values, offer = appraisal.offers, appraisal.values, problem.offer[result.solution.choice]
    objective, bound = math.fsum(values[offer[offer >= 0]].tolist()), float(result.bound) * problem.scale
    return conclude(
        offers.instance,
        list_assignments(offers, problem, result.solution),
        list_waiting(Reasons(offers, problem, result), clock, appraisal.declined),
        objective_name=objective_name,
        objective=objective,
        bound=_reported(bound, objective, problem.scale),
        levels_proven=result.levels_proven,
        stopped_by=result.stopped_by,
        prices=list_prices(offers.instance, problem, result),
    )


def _reported(bound: float, objective: float, scale: float) -> float | None:
    if bound < objective - _NOISE * max(objective, scale):  # the decision itself refutes it
        return None
    return objective if bound <= objective * (1 + 4 * _ROUNDING) else bound * (1 + _ROUNDING)


def list_assignments(offers: Offers, problem: Problem, solution: Solution) -> list[Assignment]:
    instance, offer = offers.instance, problem.offer[solution.choice]
    runs = np.flatnonzero(offer >= 0)
    names, rank = [node.name for node in instance.nodes], problem.cluster.rank.tolist()
    assignments = []
    for job, index, kept in zip(runs.tolist(), offers.plan[offer[runs]].tolist(), offers.kept[offer[runs]].tolist()):
        plan, hosts, devices = offers.plans[index], solution.hosts[job], solution.devices.get(job)
        if len(hosts) > 1 and not kept:
            order = _ranks_in_order(plan, [rank[node] for node in hosts])
            hosts, devices = tuple([hosts[i] for i in order]), devices and tuple([devices[i] for i in order])
        elif len(hosts) < plan.worker_count:  # they were packed as one
            hosts, devices = hosts * plan.worker_count, devices and _dealt_out(plan, devices[0])
        assignments.append(assign(instance.jobs[job], plan, tuple([names[node] for node in hosts]), kept, devices))
    return assignments


def _ranks_in_order(plan: Plan, ranks: Sequence[int]) -> list[int]:
    """Order each group's workers by their place in the topology, so that neighbouring ranks are close."""
    workers = iter(range(len(ranks)))
    return [each for group in plan.workers for each in sorted(islice(workers, group.count), key=ranks.__getitem__)]


def _dealt_out(plan: Plan, devices: Sequence[int]) -> WorkerDevices:
    deck = iter(devices)
    return tuple(tuple(islice(deck, int(group.resources.get("gpu", 0)))) for group in plan.each_worker)


def list_waiting(why: Obstacles, clock: Clock, declined: Flags | None = None) -> list[Waiting]:
    instance, sorts = why.offers.instance, why.problem.sorts
    jobs = np.flatnonzero(why.problem.offer[why.solution.choice] < 0)
    reasons = dict(zip(jobs.tolist(), why.of(jobs, clock))) if len(jobs) else {}
    if declined is not None:
        patient = np.intersect1d(
            why.offers.job[declined], jobs[why.problem.ranking.class_weight[why.problem.cohort[jobs]] == 0]
        )
        reasons |= dict.fromkeys(patient.tolist(), PATIENT)
    never = [job for job, (cause, _) in reasons.items() if cause == "never_fits"]
    for job in _only_kept_out_for_now(instance, never, clock):
        text, is_barred = reasons[job][1].removeprefix(NEVER), sorts.passes[sorts.job_pass[job]].barred
        reasons[job] = ("held", f"Held back: {text}") if is_barred else ("no_room", f"Does not fit now: {text}")
    return [hold(instance.jobs[job], *reason) for job, reason in reasons.items()]


def _only_kept_out_for_now(instance: Instance, jobs: Sequence[int], clock: Clock) -> list[int]:
    """Those of these jobs that would fit but for cordons, reservations and unmanaged work, which all pass."""
    if not jobs or not (instance.reservations or any(n.cordoned or n.used or n.used_devices for n in instance.nodes)):
        return []
    nodes = [replace(node, cordoned=False, used={}, used_devices=()) for node in instance.nodes]
    offers = list_offers(instance.replace(nodes=nodes, reservations=(), jobs=[instance.jobs[job] for job in jobs]))
    problem = compile_problem(Appraisal(offers, offers.throughput))
    fits = np.logical_or.reduceat(possible(problem, np.arange(len(problem.owner)), clock), problem.start[:-1])[
        problem.cohort
    ]
    return [job for job, can in zip(jobs, fits) if can]
