"""Dearer steps around those of `steps`, for a gap that they leave wide on more than a few nodes."""

import logging
import random
from functools import partial

import numpy as np

from rubick_opt.solver.mip.exact import ExactModel
from rubick_opt.solver.relaxation.lagrangian import Quote
from rubick_opt.solver.search import steps
from rubick_opt.solver.search.assignment import fit_by_deals, improve_by_deals
from rubick_opt.solver.search.neighbourhoods import two_racks
from rubick_opt.solver.search.state import FAR_GAP, WIDE_GAP, Search
from rubick_opt.solver.search.wide_cores import solve_every_pool, solve_knapsack

_log = logging.getLogger(__name__)

_FEW_NODES = 16  # up to here, the exact model serves better
_SOME_NODES = 100  # and up to here, a longer try of it may close a far gap
_GIANT = 0.3  # of all GPUs
_MAX_SPLITS = 2  # one within another
_FINE_PIVOTS = 30_000
_RACK_NODES = 16  # the most in a rack that is worth solving exactly
_VISITS, _MISSES = 120, 20


def pursue(search: Search, effort: steps.Effort, *, is_first: bool) -> Quote:
    """As `steps.run`, for the objective."""
    nodes, is_thorough = len(search.problem.cluster.room), effort.is_thorough
    if nodes <= _FEW_NODES:
        return steps.run(search, effort, is_first=is_first)
    market = steps.run(search, steps.DRAFT if is_thorough or search.goal.is_fragile else steps.BRIEF, is_first=is_first)
    if search.may_stop():
        return market
    if search.goal.is_fragile:  # its placements may be in vain, but its bounds hold
        pursue(again := search.branch(search.goal.value), effort, is_first=False)
        search.prove(again.bound)
        return market
    for name, step in (
        ("every pool", solve_every_pool),
        ("splitting", _split),
        ("fine patterns", partial(steps.generate_patterns, pivots=_FINE_PIVOTS, fine=True)),
        ("dealing", improve_by_deals),
        ("pairs of racks", _visit_racks),
    ):
        if search.is_wide(WIDE_GAP / 5 if is_thorough and nodes > _SOME_NODES else WIDE_GAP):
            step(search)
            _log.debug("after %s: value %.6g, bound %.6g", name, search.value, search.bound)
    if (is_thorough and not search.may_stop()) or (search.is_wide(FAR_GAP) and nodes <= _SOME_NODES):
        steps.run(again := search.branch(search.goal.value), effort, is_first=False)
        search.prove(again.bound)
    return market


def pursue_level(search: Search, effort: steps.Effort) -> Search:
    """As `steps.run`, for an earlier level. Returns the search that got furthest."""
    nodes = len(search.problem.cluster.room)
    if nodes > _FEW_NODES:
        steps.run(search := search.branch(search.goal.value), steps.DRAFT, is_first=False)
        if not search.may_stop() and (wanted := solve_knapsack(search)) is not None:
            capped = np.minimum(search.goal.value, wanted[search.problem.owner])
            steps.run(search.branch(capped), steps.DRAFT, is_first=False)
        if not search.may_stop():
            fit_by_deals(search)
        if search.may_stop() or nodes > effort.max_nodes:
            return search
        search = search.branch(search.goal.value)
    steps.run(search, effort, is_first=False)
    return search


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
        if depth > 1 and branch.is_wide():
            _split(branch, depth - 1)
        bounds.append(branch.bound)
    search.prove(max(bounds))


def _visit_racks(search: Search) -> None:
    """A gang that is bound to a rack can only trade places within a neighbourhood of whole racks."""
    problem = search.problem
    racks, wanted = problem.cluster.members[-2], problem.layout[search.quote.best_options()[problem.cohort]]
    gpus, is_bound = problem.layouts.gpus[wanted], problem.layouts.level[wanted] > 0
    if len(racks) < 2 or max(map(len, racks)) > _RACK_NODES or gpus[is_bound].sum() < 0.2 * gpus.sum():
        return
    packing, rng, misses = search.incumbent.unpacked(), random.Random(0), 0
    for _ in range(_VISITS):
        model = ExactModel(packing, *two_racks(packing, search.relaxation, search.quote, rng))
        before = search.bound - search.value
        if model.solve(search.clock, scale=search.size, gap=search.gap / 50 * search.size, polls=40).improved:
            packing = packing if search.incumbent.offer(packing) else search.incumbent.unpacked()
        misses = 0 if search.bound - search.value < 0.999 * before else misses + 1
        if misses == _MISSES or not search.is_wide():
            return
