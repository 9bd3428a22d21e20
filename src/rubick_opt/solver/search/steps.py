"""The steps of the search, from the cheapest to the dearest. Each runs only while the gap is still unproven."""

import logging
import math
import random
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from rubick_opt.arrays import Ints
from rubick_opt.solver.mip.branching import Tree
from rubick_opt.solver.mip.core import Core, select_core
from rubick_opt.solver.mip.exact import ExactModel
from rubick_opt.solver.presolve.layouts import IDLE
from rubick_opt.solver.presolve.problem import Problem
from rubick_opt.solver.relaxation.configuration_lp import Patterns, is_tractable
from rubick_opt.solver.relaxation.cuts import cap_gangs, cut_off
from rubick_opt.solver.relaxation.cutting_planes import find_prices
from rubick_opt.solver.relaxation.facets import cut_by_sets
from rubick_opt.solver.relaxation.lagrangian import Quote, Relaxation
from rubick_opt.solver.search.neighbourhoods import neighbourhood
from rubick_opt.solver.search.state import FAR_GAP, WIDE_GAP, Search

_log = logging.getLogger(__name__)

_FIRST_CORE = 300  # options
_ONE_PROGRAM = 900  # up to here, an LP over all options is quicker than pricing
_WIDE_CORE = 2500
_FEWEST_POLLS = 20  # fewer buy only a root LP, which under floors can cycle for seconds without polling
_NEIGHBOURHOOD = 8  # nodes


@dataclass(frozen=True)
class Effort:
    """Limits in counts of work, so that the same input takes the same path on any machine."""

    pattern_pivots: float
    visits: float  # to neighbourhoods
    misses: float  # visits in a row without a gain
    max_nodes: float  # beyond which a few visits cannot move the gap
    exact_columns: int
    exact_polls: float  # for a dozen nodes; fewer for more, where each costs more and proves less
    may_turn_dogged: bool = False  # while the objective is still far from its bound
    is_single_pass: bool = False  # whether it ends with the first placement, unless that is far from the bound
    is_thorough: bool = False  # whether it goes on until nothing can help


BRIEF = Effort(pattern_pivots=9000, visits=8, misses=4, max_nodes=320, exact_columns=2500, exact_polls=5000)
BOUNDED = replace(BRIEF, may_turn_dogged=True)
HASTY = replace(BRIEF, visits=2, exact_polls=300)  # for classes, which may be many
DRAFT = replace(BRIEF, visits=0, exact_columns=0)
# For a large cluster on which admission has said who runs: the dearer steps gain about 1% there, in seconds.
SINGLE_PASS = replace(DRAFT, is_single_pass=True)
# For guarantees and protections, and for an objective that is still far from its bound.
DOGGED = replace(BRIEF, visits=60, misses=16, max_nodes=1000, exact_columns=5000, exact_polls=10_000)
THOROUGH = Effort(math.inf, math.inf, math.inf, math.inf, 20_000, math.inf, is_thorough=True)


@dataclass(frozen=True)
class _Draft:
    """A choice that obeys the pooled rows, and the tree that can refine it."""

    core: Core
    tree: Tree
    choice: Ints


def run(search: Search, effort: Effort, *, is_first: bool) -> Quote:
    """Returns the prices of the relaxation as it was given. The first search always places a choice of its own."""
    if search.bound <= search.value or (search.is_proven() and not is_first) or search.value == -math.inf:
        return search.quote
    draft = _choose(search)
    if is_first or not (
        effort.is_single_pass or search.may_stop() or (search.goal.is_fragile and not is_small(search.problem))
    ):
        search.try_choice(draft.choice, search.quote)
    market = search.quote
    if effort.is_single_pass and not search.is_wide(2 * WIDE_GAP):
        return market

    def go_on(after: str) -> bool:
        _log.debug("after %s: value %.6g, bound %.6g", after, search.value, search.bound)
        return not search.may_stop()

    if not search.goal.is_fragile:  # if it is, only the exact models are of use
        if go_on("the first placement"):
            draft = _cut(search, draft)
        if go_on("cuts"):
            draft = _branch(search, draft)
        if _is_mostly_fines(search):
            return market
        if go_on("branching"):
            generate_patterns(search, effort.pattern_pivots)
        if go_on("patterns"):
            _retreat(search, draft.choice)
        if go_on("retreating"):
            _charge_for_clearing(search, effort)
        if go_on("charging for clearing") and _rounding_matters(search, draft, 0.5):
            _solve_pooled(search, effort)
    rng = random.Random(0)
    if effort.may_turn_dogged and search.bound - search.value > FAR_GAP * search.size and not search.goal.is_fragile:
        effort = DOGGED
    if go_on("the pooled model"):
        _visit_neighbourhoods(search, effort, _NEIGHBOURHOOD, rng)
    exhausted = go_on("neighbourhoods") and _solve_whole(search, effort)
    for lap in count():
        if not go_on("the exact model") or exhausted or not effort.is_thorough:
            break
        size = _NEIGHBOURHOOD + 4 * (lap % 3)
        exhausted = not _visit_neighbourhoods(search, effort, size, rng) and size == _NEIGHBOURHOOD
    return market


def polish(search: Search, gap: float) -> None:
    """A short try at a smaller gap than the search needs."""
    needed, search.gap = search.gap, gap
    _solve_whole(search, HASTY)
    search.gap = needed


def is_small(problem: Problem) -> bool:
    return len(problem.owner) < 20 * _FIRST_CORE


def _choose(search: Search) -> _Draft:
    """Price, hold the jobs with a clear best option to it, and settle the rest."""
    relaxation, base, rivals = search.relaxation, search.incumbent.best.choice, None
    options = int(np.isfinite(search.goal.value).sum())
    if options > _ONE_PROGRAM:
        pricing = find_prices(relaxation, search.quote, base, search.clock)
        base, rivals = pricing.choice, pricing.rivals
        search.adopt(pricing.quote)
    tolerance = max(search.gap, 1e-3) / 20 * search.size
    for most in (_FIRST_CORE if options > _ONE_PROGRAM else _ONE_PROGRAM, 5 * _FIRST_CORE):
        core = select_core(relaxation, search.quote, base, most, rivals=rivals)
        tree = Tree(search.problem, core.pooled(search.size))
        choice = tree.grow(tolerance, 20, search.clock)
        if tree.root_duals is not None:
            search.adopt(relaxation.quote(tree.root_duals[: len(relaxation.capacity)]))
        search.prove(max(tree.bound, core.outside_bound))
        # Rounding a large gang can take more give than a small core has. On a large instance, a wider one is cheap.
        if search.bound - tree.best_value <= 2 * tolerance or is_small(search.problem):
            break
    return _Draft(core, tree, base if choice is None else choice)


def _cut(search: Search, draft: _Draft) -> _Draft:
    for _ in range(3):
        tighter = cut_off(search.relaxation, draft.choice)
        tighter = cut_by_sets(tighter or search.relaxation, draft.choice) or tighter
        if tighter is None:
            break
        added = np.zeros(len(tighter.capacity) - len(search.relaxation.capacity))
        search.quote = tighter.quote(np.insert(search.quote.prices, search.relaxation.first_tenant, added))
        search.relaxation, before = tighter, search.bound - search.value
        draft = _choose(search)
        if not search.may_stop():
            search.try_choice(draft.choice, search.quote)
        if search.may_stop() or search.bound - search.value > 0.9 * before:
            break
    return draft


def _is_mostly_fines(search: Search) -> bool:
    """Whether this is a large draft that still misses a level. Its gap is then no sign that dearer steps would help."""
    problem = search.problem
    return bool(search.goal.size and not is_small(problem) and problem.ranking.open_levels(search.incumbent.rank))


def _rounding_matters(search: Search, draft: _Draft, share: float) -> bool:
    """Whether jobs being whole, and not their packing, accounts for this share of the gap."""
    return search.bound - draft.tree.best_value > share * (search.bound - search.value)


def _branch(search: Search, draft: _Draft) -> _Draft:
    if _rounding_matters(search, draft, 0.25) and draft.core.outside_bound > search.enough:
        core = search.promising(_WIDE_CORE)
        tree = Tree(search.problem, core.pooled(search.size), max(search.value, draft.tree.best_value))
        draft = replace(draft, core=core, tree=tree)
    for _ in range(4):
        if search.may_stop() or not _rounding_matters(search, draft, 0.25):
            break
        choice = draft.tree.grow(search.gap / 5 * search.size, 25, search.clock)
        search.prove(max(draft.tree.bound, draft.core.outside_bound))
        if choice is not None and not search.may_stop():
            search.try_choice(choice, search.quote)
    return draft


def generate_patterns(search: Search, pivots: float, *, fine: bool = False) -> None:
    """Tighten the bound by column generation, and branch on the patterns for a choice that packs."""
    time_share, branching_pivots = (0.6, pivots / 3) if fine else (0.7, pivots)
    if not is_tractable(search.problem):
        return
    patterns = Patterns(search.relaxation, search.quote, search.incumbent.best, search.size, fine=fine)
    patterns.improve(max(search.gap, 1e-3) / 10 * search.size, pivots, search.clock.share(time_share))
    search.adopt(patterns.quote)
    model = patterns.branchable(extra=100)
    tree = Tree(search.problem, model, search.value)
    for turn in range(4):
        if search.may_stop() or (turn and model.program.pivots > branching_pivots):
            break
        choice = tree.grow(search.gap / 5 * search.size, 20, search.clock)
        if choice is not None:
            search.try_choice(choice, patterns.quote)
            # If it packed badly, a slightly worse choice may pack better.
            tree.best_value = (search.value + tree.best_value) / 2


def _retreat(search: Search, choice: Ints) -> None:
    """Choose again with no more gangs of each kind than found room. That proves nothing, so it has its own search."""
    relaxation = search.relaxation
    for _ in range(3):
        capped = cap_gangs(relaxation, choice, search.incumbent.best.choice)
        if capped is None or search.may_stop():
            return
        side = Search(capped, search.incumbent, search.gap, search.clock)
        relaxation, choice = capped, _choose(side).choice
        side.try_choice(choice, side.quote)


def _charge_for_clearing(search: Search, effort: Effort) -> None:
    """No relaxation sees the moves that clear one rack for a gang. Choose again as if they made up the whole gap."""
    problem = search.problem
    confined = (problem.layouts.gpus * (problem.layouts.level > 0))[problem.layout] * ~problem.kept
    gpus = confined[search.incumbent.best.choice].sum()
    if gpus and problem.kept.any() and is_tractable(problem):
        goal = replace(search.goal, value=search.goal.value - (search.bound - search.value) / gpus * confined)
        side = Search(
            Relaxation(problem, search.relaxation.supply, goal), search.incumbent, search.gap / 2, search.clock
        )
        _choose(side)
        generate_patterns(side, effort.pattern_pivots)


def _solve_pooled(search: Search, effort: Effort) -> None:
    """HiGHS's cover cuts close in a moment what a few huge gangs leave open to plain branching."""
    core = search.promising(_WIDE_CORE)
    model = core.pooled(search.size)
    start = np.bincount(core.options.searchsorted(core.base[core.jobs]), minlength=len(core.options)).astype(float)
    gap = search.gap / 2 * search.size * model.factor
    outcome = model.program.solve_mip(search.clock.share(0.3), gap=gap, polls=300, start=start)
    search.prove(max(core.outside_bound, outcome.bound / model.factor + model.offset))
    if outcome.columns is not None and not search.may_stop():
        search.try_choice(core.choice(outcome.columns.astype(float)), search.quote)


def _visit_neighbourhoods(search: Search, effort: Effort, size: int, rng: random.Random) -> bool:
    """Re-solve a few nodes at a time until that stalls. Returns False if the cluster is too small to have parts."""
    nodes = len(search.problem.cluster.room)
    if nodes <= 2 * size:
        return False
    if nodes > effort.max_nodes:
        return True
    packing, misses = search.incumbent.unpacked(), 0
    for visit in count():
        if search.may_stop() or visit >= effort.visits or misses >= min(effort.misses, nodes):
            break
        core, part = neighbourhood(packing, search.relaxation, search.quote, size, rng)
        model = ExactModel(packing, core, part)
        misses += 1
        if model.solve(search.clock, scale=search.size, gap=search.gap / 50 * search.size, polls=6 * size).improved:
            if search.incumbent.offer(packing):
                misses = 0
            else:
                packing = search.incumbent.unpacked()
    return True


def _solve_whole(search: Search, effort: Effort) -> bool:
    """The exact model over ever more options. Returns whether it was solved to the end, so that nothing can help."""
    problem = search.problem
    # A stage is worth its time only if it is far smaller than the last.
    is_wide = len(search.promising(500).options) > 400
    for most in (30, *[100] * is_wide, effort.exact_columns):
        core = search.promising(most)
        jobs = np.union1d(core.jobs, np.flatnonzero(problem.layout[core.base] != IDLE))
        if search.may_stop() or len(problem.cluster.room) > effort.exact_columns // 16:
            return False
        jobs = jobs[np.argsort(problem.cohort[jobs], kind="stable")]
        core = replace(core, jobs=jobs, options=np.union1d(core.options, core.base[jobs]))
        packing = search.incumbent.unpacked()
        model = ExactModel(packing, core, np.arange(len(problem.cluster.room)))
        if model.width > effort.exact_columns:
            return False
        is_last = core.outside_bound <= search.enough or most == effort.exact_columns
        polls = (effort.exact_polls if is_last else 300) / max(
            1, len(problem.cluster.room) / 12, model.width / 1000
        ) ** 2
        if search.goal.is_fragile and polls < _FEWEST_POLLS:
            continue
        gap = 0.99 * (search.enough - search.value)
        verdict = model.solve(search.clock, scale=search.size, gap=gap, polls=polls)
        search.prove(max(verdict.bound, core.outside_bound))
        if verdict.improved:
            search.incumbent.offer(packing)
            # HiGHS shuffles jobs whose moves are free, and placement does not.
            search.try_choice(search.incumbent.best.choice, search.quote)
        if is_last:
            return verdict.finished
    return False
