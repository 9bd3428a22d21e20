"""The best solution so far, and the order in which solutions rank."""

from collections.abc import Sequence

import numpy as np

from rubick_opt.objectives.offers import Ints
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.packing import Packing
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.settling import Settler

TIE = 1e-10  # relative; above the rounding of values, so that noise never counts as a gain


def rank_of(problem: Problem, choice: Ints) -> list[float]:
    """The levels in order, and last the jobs kept, so that nothing is disturbed for no gain."""
    return [float(level[choice].sum()) for level in (*problem.levels, problem.kept)]


def outranks(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    for mine, other in zip(ours, theirs):
        if abs(mine - other) > TIE * max(mine, other):
            return mine > other
    return False


class Incumbent:
    """`best` starts as the running jobs left in place, which are settled only if nothing better turns up."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._settler = problem, Settler(problem)
        self._start = self._keep_running()
        self.best = self._start.snapshot()
        self.rank = rank_of(problem, self.best.choice)
        self._is_settled = False

    def offer(self, packing: Packing) -> bool:
        """Settle the packing, and adopt it if it is the best so far."""
        self._settler.settle(packing)
        solution = packing.snapshot()
        rank = rank_of(self._problem, solution.choice)
        better = outranks(rank, self.rank)
        if better or packing is self._start:
            self.best, self.rank, self._is_settled = solution, rank, True
        else:
            self.settle_start()
        return better

    def unpacked(self) -> Packing:
        """The best solution, in a form that can be changed."""
        problem, best = self._problem, self.best
        packing = Packing(problem, Demand(problem, best.choice))
        for job, seat in enumerate(zip(best.choice.tolist(), problem.layout[best.choice].tolist(), best.hosts)):
            if seat[2]:
                packing.seat(job, *seat)
        return packing

    def settle_start(self) -> None:
        if not self._is_settled:
            self.offer(self._start)

    def _keep_running(self) -> Packing:
        """Where not all fit, guarantees go first, and then the most valuable."""
        problem, stay = self._problem, self._problem.stay
        packing = Packing(problem, Demand(problem, stay))
        jobs = np.flatnonzero(problem.kept[stay])
        jobs = jobs[np.lexsort([-level[stay[jobs]] for level in reversed(problem.levels)])]
        for job, option, layout in zip(jobs.tolist(), stay[jobs].tolist(), problem.layout[stay[jobs]].tolist()):
            packing.seat(job, option, layout, problem.home[job] or ())
        return packing
