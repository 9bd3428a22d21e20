"""Dearer steps, for a gap that the usual ones leave wide."""

import logging
from dataclasses import replace

import numpy as np

from rubick_opt.solver import steps
from rubick_opt.solver.branching import Tree
from rubick_opt.solver.core import Core
from rubick_opt.solver.knapsack import solve_knapsack
from rubick_opt.solver.matching import NODES, Dealer
from rubick_opt.solver.patterns import Patterns, is_tractable
from rubick_opt.solver.pools import with_every_pool
from rubick_opt.solver.relaxation import Quote, Relaxation
from rubick_opt.solver.search import Search

_log = logging.getLogger(__name__)

WIDE = 0.015
_FAR = 0.05
_FEW_NODES = 16  # up to here, the exact model serves better
_SOME_NODES = 100  # and up to here, it may still close a gap that is far
_GIANT = 0.3  # of all GPUs
_MAX_SPLITS = 2  # one within another
_MOST_OPTIONS, _MOST_WHOLE = 50_000, 15_000  # in one LP, and in one MIP
_POLLS = 100
_PIVOTS = 30_000
_DEALS, _MAX_DEALS = 25, 400


def pursue(search: Search, effort: steps.Effort, *, is_first: bool) -> Quote:
    """As `steps.run`, with these steps before its longest ones."""
    if len(search.problem.cluster.room) <= _FEW_NODES:
        return steps.run(search, effort, is_first=is_first)
    is_thorough = effort is steps.THOROUGH
    # `run` prolongs BOUNDED by itself, but not a copy.
    usual = steps.DRAFT if is_thorough or search.goal.is_fragile else replace(effort)
    market = steps.run(search, usual, is_first=is_first)
    if search.goal.is_fragile:
        if not search.may_stop():
            again = search.branch(search.goal.value)
            pursue(again, effort, is_first=False)
            search.prove(again.bound)
        return market
    for step in (_solve_every_pool, _split, _refine_patterns, _deal):
        if is_wide(search):
            step(search)
            _log.debug("after %s: value %.6g, bound %.6g", step.__name__, search.value, search.bound)
    if is_thorough or (is_wide(search, _FAR) and len(search.problem.cluster.room) <= _SOME_NODES):
        again = search.branch(search.goal.value)
        steps.run(again, effort, is_first=False)
        search.prove(again.bound)
    return market


def pursue_level(search: Search, effort: steps.Effort) -> Search:
    """Returns the search that got furthest."""
    if len(search.problem.cluster.room) <= _FEW_NODES:
        steps.run(search, effort, is_first=False)
        return search
    search = search.branch(search.goal.value)
    steps.run(search, steps.DRAFT, is_first=False)
    if not search.may_stop() and (wanted := solve_knapsack(search)) is not None:
        capped = np.minimum(search.goal.value, wanted[search.problem.owner])
        steps.run(search.branch(capped), steps.DRAFT, is_first=False)
    if not search.may_stop():
        _deal_bulk_first(search)
    if not search.may_stop() and (effort is steps.THOROUGH or len(search.problem.cluster.room) <= effort.max_nodes):
        search = search.branch(search.goal.value)
        steps.run(search, effort, is_first=False)
    return search


def is_wide(search: Search, gap: float = WIDE) -> bool:
    return not search.may_stop() and search.bound - search.value > gap * search.size


def _solve_every_pool(search: Search) -> None:
    """Jobs that are pinned to single nodes make more rows than prices can serve, but a sparse program."""
    problem, relaxation = search.problem, with_every_pool(search.relaxation)
    options = np.flatnonzero(~search.is_hopeless(search.quote))
    if relaxation is None or len(options) > _MOST_OPTIONS:
        return
    choice = search.incumbent.best.choice
    core = Core(relaxation, choice, np.argsort(problem.cohort, kind="stable"), options)
    model = core.pooled(search.size)
    if (vertex := model.program.solve_lp(clock=search.clock.share(0.5))) is None:
        return
    search.prove(vertex.objective / model.factor)
    search.try_choice(core.choice(vertex.columns), search.quote)
    if is_wide(search) and len(options) <= _MOST_WHOLE:
        start = np.bincount(choice, minlength=len(problem.owner))[options].astype(float)
        gap = search.gap / 2 * search.size * model.factor
        outcome = model.program.solve_mip(search.clock.share(0.5), gap=gap, polls=_POLLS, start=start)
        search.prove(outcome.bound / model.factor)
        if outcome.columns is not None and not search.may_stop():
            search.try_choice(core.choice(outcome.columns.astype(float)), search.quote)


def _split(search: Search, depth: int = _MAX_SPLITS) -> None:
    """Search with and without a giant that the prices leave undecided. It shifts them more than any core can follow."""
    problem, regret = search.problem, search.quote.regret
    gpus = problem.layouts.gpus[problem.layout]
    is_tied = (regret <= 0.05 * (search.bound - search.value)) & (problem.size == 1)[problem.owner]
    swing = gpus - np.minimum.reduceat(np.where(is_tied, gpus, np.inf), problem.start[:-1])[problem.owner]
    giant = np.where(is_tied, swing, 0).argmax()
    if swing[giant] < _GIANT * problem.cluster.capacity[:, 0].sum():
        return
    own, bounds = problem.owner == problem.owner[giant], []
    for shunned in (own & (gpus >= gpus[giant]), own & (gpus < gpus[giant])):
        # A fine serves as a ban, and leaves the incumbent a choice to start from.
        branch = search.branch(search.goal.value - 2 * search.size * shunned)
        steps.run(branch, steps.DRAFT, is_first=False)
        if depth > 1 and is_wide(branch):
            _split(branch, depth - 1)
        bounds.append(branch.bound)
    search.prove(max(bounds))


def _refine_patterns(search: Search) -> None:
    if not is_tractable(search.problem):
        return
    patterns = Patterns(search.relaxation, search.quote, search.incumbent.best, search.size, fine=True)
    patterns.improve(max(search.gap, 1e-3) / 10 * search.size, _PIVOTS, search.clock.share(0.6))
    search.adopt(patterns.quote)
    model = patterns.branchable(extra=100)
    tree = Tree(search.problem, model, search.value)
    for turn in range(4):
        if search.may_stop() or (turn and model.program.pivots > _PIVOTS / 3):
            break
        if (choice := tree.grow(search.gap / 5 * search.size, 20, search.clock)) is not None:
            search.try_choice(choice, patterns.quote)
            tree.best_value = (search.value + tree.best_value) / 2


def _deal(search: Search) -> None:
    """Go on while every dozen visits to each node close a twentieth of the gap."""
    dealer, times = Dealer(search.relaxation, search.quote), 12 * max(len(search.problem.cluster.room) // NODES, 2)
    for done in range(0, _MAX_DEALS, times):
        packing, before = search.incumbent.unpacked(), search.bound - search.value
        dealer.deal(packing, min(times, _MAX_DEALS - done), search.clock)
        search.incumbent.offer(packing)
        if search.may_stop() or search.bound - search.value > 0.95 * before:
            return


def _deal_bulk_first(search: Search) -> None:
    """On a level, let bulky jobs take the gaps of lean ones, until those left out are lean enough to fit."""
    problem, value = search.problem, search.goal.value
    layouts = problem.layouts
    bulk = np.bincount(layouts.group_layout, layouts.shapes.bulk[layouts.group_shape], len(layouts.all))[problem.layout]
    leanest = np.minimum.reduceat(np.where(value > 0, bulk, 1), problem.start[:-1])[problem.owner]
    biased = value * (1 + 0.3 * leanest) - 0.05 * np.median(value[value > 0]) * bulk
    dealer = Dealer(Relaxation(problem, search.relaxation.supply, replace(search.goal, value=biased)), search.quote)
    packing, misses = search.incumbent.unpacked(), 0
    for _ in range(_MAX_DEALS // _DEALS):
        dealer.deal(packing, _DEALS, search.clock)
        misses = 0 if value[packing.option].sum() > search.value and search.incumbent.offer(packing) else misses + 1
        if search.may_stop() or misses == 3:
            return
