"""From the search's result to a Decision."""

import math

import numpy as np

from rubick_opt.objectives.offers import Floats, Offers
from rubick_opt.problem.decision import Decision, assign, conclude, hold
from rubick_opt.solver.levels import Result
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.reasons import Reasons, list_prices

_ROUNDING = 2.0**-36  # the most by which the search's values, relative to themselves, fall short of the true ones


def decode(offers: Offers, values: Floats, problem: Problem, result: Result, objective_name: str) -> Decision:
    instance, solution = offers.instance, result.solution
    offer = problem.offer[solution.choice]
    runs, waits = np.flatnonzero(offer >= 0), np.flatnonzero(offer < 0)
    offer = offer[runs]
    names = [node.name for node in instance.nodes]
    assignments = []
    for job, index, kept in zip(runs.tolist(), offers.plan[offer].tolist(), offers.kept[offer].tolist()):
        plan, nodes = offers.plans[index], tuple([names[node] for node in solution.hosts[job]])
        if plan.span == "node":
            nodes *= plan.worker_count
        assignments.append(assign(instance.jobs[job], plan, nodes, kept))
    reasons = Reasons(offers, problem, result).of(waits) if len(waits) else []
    waiting = [hold(instance.jobs[job], *reason) for job, reason in zip(waits.tolist(), reasons)]

    objective = math.fsum(values[offer].tolist())
    bound = float(result.bound) * problem.scale
    if bound <= objective * (1 + 4 * _ROUNDING):
        bound = objective
    return conclude(
        instance,
        assignments,
        waiting,
        objective_name=objective_name,
        objective=objective,
        bound=bound if bound == objective else bound * (1 + _ROUNDING),
        guarantees_proven=result.guarantees_proven,
        stopped_by=result.stopped_by,
        prices=list_prices(problem, result),
    )
