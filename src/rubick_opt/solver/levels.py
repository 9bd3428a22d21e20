"""Optimise the levels of the ranking one after another: guarantees, then the objective."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.objectives.offers import Floats, Ints
from rubick_opt.problem.decision import OPTIMAL_GAP, StoppedBy
from rubick_opt.solver import steps
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.incumbent import TIE, Incumbent
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.pools import pool_supply
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.relaxation import Goal, Quote, Relaxation
from rubick_opt.solver.search import Search

DEFAULT_GAP = 0.01
_FEW_OPTIONS = 100  # up to here a proof of optimality takes milliseconds, so it is the default


@dataclass(frozen=True)
class Result:
    solution: Solution
    bound: float  # in the problem's scale
    guarantees_proven: bool
    stopped_by: StoppedBy
    relaxation: Relaxation
    quote: Quote  # the relaxation's prices


def optimise(problem: Problem, gap: float | None, clock: Clock) -> Result:
    supply, incumbent = pool_supply(problem), Incumbent(problem)
    effort = steps.BOUNDED if gap is None else steps.THOROUGH
    timed_out = False

    def maximise(level: int, target: float, until: Clock) -> tuple[Search, Relaxation, Quote]:
        nonlocal timed_out
        goal = _goal(problem, problem.levels[level], list(zip(problem.levels[:level], incumbent.rank)))
        if goal.floors or (level == 0 < len(problem.levels) - 1 and incumbent.rank[0]):
            # First hold on to the very guarantees that are met, which placement can do. Trading them comes after.
            narrow = Relaxation(problem, supply, _holding_guarantees(problem, goal.value, incumbent.best.choice))
            steps.run(Search(narrow, incumbent, max(target, DEFAULT_GAP / 2), until), steps.BOUNDED)
        relaxation = Relaxation(problem, supply, goal)
        search = Search(relaxation, incumbent, target, until)
        quote = steps.run(search, effort)
        timed_out |= until.is_up() and not search.is_proven()
        return search, relaxation, quote

    proven = True
    for level, value in enumerate(problem.levels[:-1]):
        if incumbent.rank[level] < np.maximum.reduceat(value, problem.start[:-1]) @ problem.size * (1 - TIE):
            proven &= maximise(level, 0.0, clock.share(0.4))[0].is_proven()
    if gap is None:
        gap = OPTIMAL_GAP if len(problem.owner) <= _FEW_OPTIONS else DEFAULT_GAP
    search, relaxation, quote = maximise(len(problem.levels) - 1, gap, clock)
    incumbent.settle_start()
    stopped_by: StoppedBy = "time" if timed_out else "gap" if search.is_proven() else "stall"
    return Result(incumbent.best, search.bound, proven, stopped_by, relaxation, quote)


def _goal(problem: Problem, value: Floats, floors: Sequence[tuple[Floats, float]]) -> Goal:
    """Ban the options that alone would break a floor. A floor that the bans cannot uphold becomes a row."""
    rows, value = [], value.copy()
    for level, floor in floors:
        best = np.maximum.reduceat(level, problem.start[:-1])
        floor *= 1 - TIE
        options, _ = problem.options_of(np.flatnonzero(best))
        loss = best[problem.owner[options]] - level[options]
        value[options[loss > best @ problem.size - floor]] = -np.inf
        if loss[np.isfinite(value[options])].any():
            rows.append((level, floor))
    return Goal(value, rows)


def _holding_guarantees(problem: Problem, value: Floats, choice: Ints) -> Goal:
    """Require the guarantees that `choice` meets, where it meets those of a whole cohort."""
    met = problem.levels[0] > 0
    promised = np.ones(len(problem.size), dtype=bool)
    promised[problem.cohort[~met[choice]]] = False
    return Goal(np.where(promised[problem.owner] & ~met, -np.inf, value))
