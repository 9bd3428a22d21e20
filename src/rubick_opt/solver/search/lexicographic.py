"""Optimise the levels of the ranking one after another, and then the objective."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rubick_opt.arrays import Floats
from rubick_opt.problem.decision import OPTIMAL_GAP, StoppedBy
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.placement.devices import unpacked
from rubick_opt.solver.placement.packing import Packing, Solution
from rubick_opt.solver.presolve.problem import Problem
from rubick_opt.solver.presolve.ranking import keeping, outranks
from rubick_opt.solver.relaxation.cutting_planes import price_afresh
from rubick_opt.solver.relaxation.lagrangian import Goal, Quote, Relaxation
from rubick_opt.solver.relaxation.pooled_rows import pool_supply
from rubick_opt.solver.search import goals, steps
from rubick_opt.solver.search.compaction import compact, gather_gangs
from rubick_opt.solver.search.incumbent import Incumbent, rank_of
from rubick_opt.solver.search.persistence import pursue, pursue_level
from rubick_opt.solver.search.state import Search

DEFAULT_GAP = 0.01
_FEW_OPTIONS = 100  # up to here a proof of optimality usually takes milliseconds, so it is worth a try
_MANY_OPTIONS = 15_000  # beyond them, a search per class takes seconds
_MAX_LEVEL_SEARCHES = 16  # beyond them, levels keep what the first draft gave them

Market = tuple[Relaxation, Quote]


@dataclass(frozen=True)
class Result:
    solution: Solution
    bound: float  # in the problem's scale
    levels_proven: bool
    stopped_by: StoppedBy
    relaxation: Relaxation
    quote: Quote  # the relaxation's prices


def optimise(
    problem: Problem,
    gap: float | None,
    clock: Clock,
    aim: float = DEFAULT_GAP,
    start: Packing | None = None,
    is_revision: bool = False,
) -> Result:
    """`start` has the jobs that must run, if the running jobs alone do not honour the holds.

    In a revision it is an earlier search's result, which stands if it is within the gap.
    """
    aim = aim if gap is None else gap
    incumbent = Incumbent(problem, clock, start)
    if is_revision:
        incumbent.settle_start()
    result, search = _descend(problem, aim, gap is not None, clock, incumbent)
    # No value says how close a gang is, so that may use up what the gap has to spare.
    gather_gangs(problem, incumbent, min((1 - aim) * search.bound, incumbent.rank[-2]))
    _keep_still_unless_it_pays(search, result.quote, aim, clock)
    compact(problem, incumbent)
    return replace(result, solution=incumbent.best)


def _keep_still_unless_it_pays(search: Search, market: Quote, aim: float, clock: Clock) -> None:
    """Go back to the best decision that disturbs nobody, if the search gained no more over it than its own noise."""
    problem, incumbent = search.problem, search.incumbent
    first = incumbent.first
    stays = first.choice[problem.kept[first.choice]]
    if (incumbent.best.choice[problem.kept[first.choice]] == stays).all():
        return
    value, bound = incumbent.rank[-2], search.bound
    to_spare = value - (1 - aim) * bound  # a gap that was proven stays proven
    noise = max(min(bound - value, to_spare if to_spare >= 0 else aim * value), 0.0)
    if min([each.bound - each.regret[stays].sum() for each in (search.quote, market)]) < value - noise:
        return
    still = replace(problem, ranking=keeping(problem.ranking, stays))
    start = Incumbent(still, clock, unpacked(still, first))
    start.settle_start()
    if outranks(incumbent.rank[:-2], start.rank[1:-2]):  # the disturbance has a cause
        return
    quiet = _descend(still, aim, False, clock, start)[0].solution
    rank = rank_of(problem, quiet.choice)
    if not outranks(incumbent.rank[:-2], rank[:-2]) and rank[-2] >= value - noise:
        incumbent.best, incumbent.rank = quiet, rank


def _descend(
    problem: Problem, gap: float, is_thorough: bool, clock: Clock, incumbent: Incumbent
) -> tuple[Result, Search]:
    descent = _Descent(problem, gap, is_thorough, clock, incumbent)
    descent.draft()
    # On a large instance, the draft usually serves a class as well as its own search would, and the objective better.
    is_small = steps.is_small(problem)
    descent.search_levels(classes=is_small)
    is_a_class = descent.unproven is not None and descent.unproven >= len(problem.ranking.fixed)
    is_skipped = is_a_class and not is_thorough and not is_small
    search, market = descent.search_objective(persist=not is_skipped)
    if is_skipped and len(problem.owner) <= _MANY_OPTIONS and search.is_wide():
        descent.search_levels(classes=True)
        search, market = descent.search_objective(persist=True)
    levels_proven = descent.unproven is None
    if not levels_proven:
        descent.incumbent.enforce_ranks()
    descent.incumbent.settle_start()
    timed_out = descent.timed_out or (clock.is_up() and not search.is_proven())
    stopped_by: StoppedBy = "time" if timed_out else "gap" if search.is_proven() and levels_proven else "stall"
    return Result(descent.incumbent.best, search.bound, levels_proven, stopped_by, *market), search


class _Descent:
    """A decision that ranks higher on a level not proven best may be lower on the later ones, so they set no floor."""

    def __init__(self, problem: Problem, gap: float, is_thorough: bool, clock: Clock, incumbent: Incumbent) -> None:
        self._problem, self._gap, self._is_thorough, self._clock = problem, gap, is_thorough, clock
        self.incumbent = incumbent
        self._is_single_pass = problem.is_admitted and not (is_thorough or steps.is_small(problem))
        self.unproven: int | None = None  # the first such level
        self.timed_out = False
        self._pooled = pool_supply(problem)
        # What the levels' searches learnt about all decisions that reach their floors: rows, and useless options.
        self._supply, self._ruled_out = self._pooled, np.zeros(len(problem.owner), dtype=bool)
        self._draft: tuple[Search, Market] | None = None
        self._drafted = self.incumbent.best

    def draft(self) -> None:
        """Usually every job can have what it is owed, and then one pass settles all levels together."""
        if self._problem.ranking.open_levels(self.incumbent.rank):
            goal = goals.all_at_once(self._problem, self.incumbent.best.choice)
            search = self._search(goal, self._gap, self._clock.share(0.5))
            self._draft = (
                search,
                (
                    search.relaxation,
                    steps.run(search, steps.SINGLE_PASS if self._is_single_pass else steps.DRAFT, is_first=True),
                ),
            )
            self._drafted = self.incumbent.best

    def search_levels(self, *, classes: bool) -> None:
        """From the first that is unproven. `classes` get searches until one of them cannot be proven."""
        ranking, first, searches = self._problem.ranking, self.unproven or 0, 0
        self.unproven = None
        for level in range(first, len(ranking.most)):
            if not ranking.is_open(level, self.incumbent.rank):
                continue
            is_due = level < len(ranking.fixed) or self._is_thorough or (classes and self.unproven is None)
            searches += 1
            if not (is_due and searches <= _MAX_LEVEL_SEARCHES and self._prove(level)) and self.unproven is None:
                self.unproven = level

    def search_objective(self, *, persist: bool) -> tuple[Search, Market]:
        problem, incumbent, levels = self._problem, self.incumbent, len(self._problem.ranking.most)
        floors = incumbent.rank[: levels if self.unproven is None else self.unproven + 1]
        search = self._search(self._above(problem.worth, floors), self._gap, self._clock)
        if search.goal.is_fragile and incumbent.best is not self._drafted:
            self._maximise_holding(problem.worth, levels, self._gap, self._clock)
        if self._draft and not problem.ranking.open_levels(incumbent.rank):  # no decision as good pays a fine
            search.prove(self._draft[0].bound)
        if self._draft and search.is_proven():
            market = self._draft[1]
        else:
            effort = steps.THOROUGH if self._is_thorough else steps.BOUNDED
            effort, persist = (steps.SINGLE_PASS, False) if self._is_single_pass else (effort, persist)
            market = (
                search.relaxation,
                (pursue if persist else steps.run)(search, effort, is_first=not incumbent.is_settled),
            )
            if self._supply is not self._pooled or self._ruled_out.any():  # users are told the plain rows' prices
                plain = Relaxation(problem, self._pooled, goals.above(problem, problem.worth, floors))
                market = plain, price_afresh(plain, incumbent.best.choice, self._clock)
        if not self._is_thorough and len(problem.owner) <= _FEW_OPTIONS:
            steps.polish(search, OPTIMAL_GAP)
        return search, market

    def _prove(self, level: int) -> bool:
        ranking, is_fixed = self._problem.ranking, level < len(self._problem.ranking.fixed)
        until, value = self._clock.share(0.7 if is_fixed else 0.3), ranking.value(level)
        search = self._search(self._above(value, self.incumbent.rank[:level]), 0.0, until)
        search.prove(ranking.most[level])
        if search.goal.is_fragile and not steps.is_small(self._problem):
            self._maximise_holding(value, level, 0.0, until)
        bounded = steps.DOGGED if is_fixed else steps.HASTY
        search = pursue_level(search, steps.THOROUGH if self._is_thorough else bounded)
        self.timed_out |= until.is_up() and not search.is_proven()
        if self.unproven is None and search.value > -np.inf:
            self._supply = search.relaxation.supply
            self._ruled_out = self._ruled_out | search.is_hopeless(search.quote, ranking.most[level])
        return search.is_proven()

    def _maximise_holding(self, value: Floats, levels: int, gap: float, clock: Clock) -> None:
        goal = goals.holding(self._problem, value, self.incumbent.best.choice, levels)
        steps.run(self._search(goal, max(gap, DEFAULT_GAP / 2), clock), steps.HASTY, is_first=False)

    def _above(self, value: Floats, floors: Sequence[float]) -> Goal:
        return goals.above(self._problem, value, floors, self._ruled_out)

    def _search(self, goal: Goal, gap: float, clock: Clock) -> Search:
        return Search(Relaxation(self._problem, self._supply, goal), self.incumbent, gap, clock)
