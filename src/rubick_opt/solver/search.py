"""The search: price, choose, place, and then improve and prove for as long as the gap asks for it."""

import math
import os
from dataclasses import dataclass

import numpy as np

from rubick_opt.objectives.offers import Floats, Ints
from rubick_opt.solver.branching import Tree
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.core import Core, select_core
from rubick_opt.solver.exact import ExactModel
from rubick_opt.solver.incumbent import TIE, Incumbent, unpacked
from rubick_opt.solver.layouts import IDLE
from rubick_opt.solver.packing import Packing, stranding_for
from rubick_opt.solver.placement import anchor, place, repair
from rubick_opt.solver.prices import find_prices
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.relaxation import Goal, Quote, Relaxation, Supply

DEFAULT_GAP = 0.01
_CORE_OPTIONS = 300
_EXACT_COLUMNS = 6000
import time
T0=[0.]
def log(s, *a):
    if os.environ.get("LOG"): print("%7.1f ms"%((time.perf_counter()-T0[0])*1e3), "val %.5f bound %.5f gap %.3f%%"%(s.value,s.bound,100*(1-s.value/max(s.bound,1e-9))),*a)


class Search:
    """Maximises one level. `bound` and `quote` hold at any moment, so another thread may read them."""

    def __init__(self, relaxation: Relaxation, incumbent: Incumbent, gap: float, clock: Clock, thorough: bool) -> None:
        self._relaxation, self._incumbent, self._gap, self._clock = relaxation, incumbent, gap, clock
        self._problem, self._goal, self._thorough = relaxation.problem, relaxation.goal, thorough
        self.quote = relaxation.quote(np.zeros(len(relaxation.capacity)))
        self.bound = self.quote.bound

    @property
    def value(self) -> float:
        return float(self._goal.value[self._incumbent.best.choice].sum())

    def is_done(self) -> bool:
        return self.value >= self.bound * (1 - max(self._gap, 10 * TIE))

    def run(self) -> None:
        log(self, "start")
        if self.bound <= self.value:
            return
        self._first_pass()
        for step in (self._branch, self._solve_whole):
            if self.is_done() or self._clock.is_up():
                return
            step()

    def _first_pass(self) -> None:
        base = self._incumbent.best.choice
        if np.isfinite(self._goal.value).sum() > _CORE_OPTIONS:
            quote, base = find_prices(self._relaxation, self.quote, base, self._clock)
            self._adopt(quote)
        log(self, "priced")
        self._tree = tree = Tree(select_core(self._relaxation, self.quote, base, _CORE_OPTIONS), self.bound)
        choice = tree.grow(self._gap / 20 * self.bound, 20, self._clock)
        if tree.prices is not None:
            self._adopt(self._relaxation.quote(tree.prices))
        self.bound = min(self.bound, tree.bound)
        log(self, "chosen", tree.best_value, tree.inner_bound, tree.nodes)
        self._place(base if choice is None else choice)

    def _branch(self) -> None:
        for _ in range(4):
            tree = self._tree
            choice = tree.grow(self._gap / 10 * self.bound, 40, self._clock)
            self.bound = min(self.bound, tree.bound)
            log(self, "branched", tree.best_value, tree.inner_bound, tree.nodes)
            if choice is not None and not self.is_done():
                self._place(choice)
            if self.is_done():
                return

    def _solve_whole(self) -> None:
        problem, incumbent = self._problem, self._incumbent
        if len(problem.cluster.room) > 64:
            return
        for most in (40, 400, 4000):
            base = incumbent.best.choice
            enough = self.value / (1 - self._gap) if self._gap < 1 else math.inf
            core = select_core(self._relaxation, self.quote, base, most, self.quote.bound - enough)
            jobs = np.union1d(core.jobs, np.flatnonzero(problem.layout[base] != IDLE))
            jobs = jobs[np.argsort(problem.cohort[jobs], kind="stable")]
            core = Core(self._relaxation, base, jobs, np.union1d(core.options, base[jobs]), core.outside_bound)
            packing = unpacked(problem, incumbent.best, stranding_for(problem, base))
            model = ExactModel(packing, core, np.arange(len(problem.cluster.room)))
            if model.width > _EXACT_COLUMNS:
                return
            bound = model.solve(self._clock, scale=self.bound, gap=0.99 * self._gap * self.value, branches=None if self._thorough else 100)
            self.bound = min(self.bound, max(bound, core.outside_bound))
            incumbent.offer(packing)
            log(self, "exact", len(core.options), model.width, bound, core.outside_bound)
            if self.is_done():
                return

    def _adopt(self, quote: Quote) -> None:
        if quote.bound <= self.quote.bound:
            self.quote, self.bound = quote, min(self.bound, quote.bound)

    def _place(self, choice: Ints) -> None:
        goal, quote = self._goal, self.quote
        packing = Packing(self._problem, stranding_for(self._problem, choice))
        failed = place(packing, choice, goal, quote)
        log(self, "placed", goal.value[packing.option].sum(), len(failed))
        repair(packing, failed, goal, quote)
        anchor(packing, goal, self._incumbent.best)
        log(self, "repaired", goal.value[packing.option].sum())
        self._incumbent.offer(packing)
        log(self, "settled", goal.value[packing.option].sum())
