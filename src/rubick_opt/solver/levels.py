"""Optimise the levels of the ranking one after another: guarantees, then the objective."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.objectives.offers import Floats
from rubick_opt.problem.decision import StoppedBy
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.incumbent import TIE, Incumbent
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.relaxation import Goal, Quote, Relaxation, pool_supply
from rubick_opt.solver.search import DEFAULT_GAP, Search


@dataclass(frozen=True)
class Result:
    solution: Solution
    bound: float  # in the problem's scale
    guarantees_proven: bool
    stopped_by: StoppedBy
    relaxation: Relaxation
    quote: Quote


def optimise(problem: Problem, gap: float | None, clock: Clock) -> Result:
    supply, incumbent = pool_supply(problem), Incumbent(problem)
    proven, timed_out = True, False
    for level, value in enumerate(problem.levels[:-1]):
        if incumbent.rank[level] >= _most(problem, value) * (1 - TIE):
            continue
        part = clock.share(0.4)
        goal = _goal(problem, value, list(zip(problem.levels[:level], incumbent.rank)))
        search = Search(Relaxation(problem, supply, goal), incumbent, 0.0, part, gap is not None)
        search.run()
        proven &= search.is_done()
        timed_out |= part.is_up()
    goal = _goal(problem, problem.levels[-1], list(zip(problem.levels[:-1], incumbent.rank)))
    relaxation = Relaxation(problem, supply, goal)
    search = Search(relaxation, incumbent, DEFAULT_GAP if gap is None else gap, clock, gap is not None)
    search.run()
    incumbent.settle_start()
    stopped_by: StoppedBy = "time" if timed_out else "gap" if search.is_done() else "time" if clock.is_up() else "stall"
    return Result(incumbent.best, search.bound, proven, stopped_by, relaxation, search.quote)


def _most(problem: Problem, value: Floats) -> float:
    return float(np.maximum.reduceat(value, problem.start[:-1]) @ problem.size)


def _goal(problem: Problem, value: Floats, floors: Sequence[tuple[Floats, float]]) -> Goal:
    """Ban the options that alone would break a floor. A floor that the bans cannot uphold becomes a row."""
    rows = []
    for level, floor in floors:
        best = np.maximum.reduceat(level, problem.start[:-1])
        floor *= 1 - TIE
        loss = best[problem.owner] - level
        banned = loss > best @ problem.size - floor
        value = np.where(banned, -np.inf, value)
        if loss[np.isfinite(value)].any():
            rows.append((level, floor))
    return Goal(value, rows)
