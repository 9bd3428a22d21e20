"""The state of the search on one level: the incumbent's value, the bound, and the prices behind it."""

import math
from dataclasses import replace

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.mip.core import Core, select_core
from rubick_opt.solver.placement.construction import place
from rubick_opt.solver.placement.demand import Demand
from rubick_opt.solver.placement.devices import new_packing
from rubick_opt.solver.placement.repair import anchor, outrank, repair
from rubick_opt.solver.presolve.ranking import TIE
from rubick_opt.solver.relaxation.lagrangian import Quote, Relaxation
from rubick_opt.solver.search.incumbent import Incumbent

WIDE_GAP = 0.015  # worth dearer steps
FAR_GAP = 0.05  # worth a longer try of the exact models
_PLACEMENTS = 3
_NOISE = 1e-6


class Search:
    def __init__(self, relaxation: Relaxation, incumbent: Incumbent, gap: float, clock: Clock) -> None:
        self.relaxation, self.incumbent, self.clock = relaxation, incumbent, clock
        self.problem, self.goal = relaxation.problem, relaxation.goal
        self.gap = max(gap, 10 * TIE)
        self.quote = relaxation.quote(np.zeros(len(relaxation.capacity)))  # the one with the lowest bound
        self.bound = self.quote.bound
        self._step = 0.0 if self.goal.size else _common_step(self.goal.value)
        self._scored = self.goal.value

    def branch(self, value: Floats) -> "Search":
        """A new search, with every step, on values no greater than this one's. It needs to beat the same incumbent."""
        goal = replace(self.goal, value=value, is_fragile=False)
        branch = Search(Relaxation(self.problem, self.relaxation.supply, goal), self.incumbent, self.gap, self.clock)
        branch._scored, branch._step = self._scored, self._step
        branch.prove(self.bound)
        return branch

    @property
    def value(self) -> float:
        return float(self._scored[self.incumbent.best.choice].sum())

    @property
    def size(self) -> float:
        """What the gap, tolerances and the scale of programs are relative to."""
        return max(abs(self.bound), self.goal.size) or 1.0

    @property
    def enough(self) -> float:
        """The highest bound that would prove the gap."""
        allowed = self.gap * (self.size if self.goal.size else self.value / max(1 - self.gap, 1e-12))
        return self.value + max(allowed, 0.99 * self._step)

    def is_proven(self) -> bool:
        return self.bound - self.value <= self.gap * self.size

    def may_stop(self) -> bool:
        # A gain on an earlier level may leave the incumbent with options that this goal bans.
        return self.is_proven() or self.clock.is_up() or self.value == -math.inf

    def is_wide(self, gap: float = WIDE_GAP) -> bool:
        return not self.may_stop() and self.bound - self.value > gap * self.size

    def prove(self, bound: float) -> None:
        if self._step and math.isfinite(bound):
            bound = math.floor(bound / self._step * (1 + 1e-8) + 1e-4) * self._step
        # Noise above 0 would be a gap of 100%, and would scale programs up until HiGHS cycles.
        if 0 < bound < _NOISE and not self.goal.size:
            bound = bound if 2 * bound >= self._scored.min(where=self._scored > 0, initial=1) else 0.0
        self.bound = min(self.bound, bound)

    def adopt(self, quote: Quote) -> None:
        if quote.bound <= self.quote.bound:
            self.quote = quote
            self.prove(quote.bound)

    def is_hopeless(self, quote: Quote, cap: float = math.inf) -> Flags:
        """Per option: whether every choice with it is worth less than the incumbent, where all above `cap` is alike."""
        return quote.regret > quote.bound - min(self.value, cap) + 1e-7 * self.size

    def promising(self, most: int) -> Core:
        """Up to `most` of the options whose regret does not already rule them out."""
        return select_core(
            self.relaxation, self.quote, self.incumbent.best.choice, most, self.quote.bound - self.enough
        )

    def try_choice(self, choice: Ints, quote: Quote) -> None:
        """Place it. If gangs that matter find no room, try again with their like in front."""
        problem, goal, demand = self.problem, self.goal, Demand(self.problem, choice)
        urgency = np.zeros(len(problem.layouts.all), dtype=np.intp)
        for _ in range(_PLACEMENTS):
            packing = new_packing(problem, demand)
            failed = place(packing, choice, goal, quote, urgency)
            repair(packing, failed, goal, quote, self.clock)
            anchor(packing, goal, self.incumbent.best)
            if problem.ranking.open_levels(problem.ranking.sums(np.array(packing.option))):
                outrank(packing)
            self.incumbent.offer(packing)
            lost = choice[failed][problem.layouts.workers[problem.layout[choice[failed]]] > 1]
            if self.may_stop() or (goal.value[lost] - goal.value[problem.start[problem.owner[lost]]]).sum() < 0.2 * (
                self.bound - self.value
            ):
                return
            urgency[problem.layout[lost]] += 1


def _common_step(values: Floats) -> float:
    """The smallest value if all are whole multiples of it, as counts of jobs or of GPUs are, and otherwise 0."""
    step = float(values.min(where=values > 0, initial=1))
    for sample in (values[:64], values):  # the first few usually settle it
        multiples = sample[sample > 0] / max(step, 1e-4)
        if step < 1e-4 or (np.abs(multiples - np.rint(multiples)) > TIE * multiples).any():
            return 0.0
    return step
