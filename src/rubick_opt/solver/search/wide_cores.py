"""Programs over every option that could still matter, for two cases that no small core serves."""

from copy import copy

import numpy as np

from rubick_opt.arrays import Floats, Ints, unique_rows
from rubick_opt.solver.mip.core import Core
from rubick_opt.solver.relaxation.cutting_planes import price_afresh
from rubick_opt.solver.relaxation.lagrangian import Relaxation
from rubick_opt.solver.relaxation.pooled_rows import with_every_pool
from rubick_opt.solver.search.state import Search

_MOST_IN_LP, _MOST_IN_MIP = 50_000, 15_000  # options
_MOST_IN_KNAPSACK = 600  # options beyond one per cohort


def solve_every_pool(search: Search) -> None:
    """Jobs that are pinned to single nodes make more rows than prices can serve, but a sparse program."""
    relaxation, options = with_every_pool(search.relaxation), np.flatnonzero(~search.is_hopeless(search.quote))
    if relaxation is None or len(options) > _MOST_IN_LP:
        return
    core = _core_of_all(search, relaxation, options)
    model = core.pooled(search.size)
    if (vertex := model.program.solve_lp(clock=search.clock.share(0.5))) is None:
        return
    search.prove(vertex.objective / model.factor)
    search.try_choice(core.choice(vertex.columns), search.quote)
    if search.is_wide() and len(options) <= _MOST_IN_MIP and (choice := _solve(search, core, polls=100)) is not None:
        search.try_choice(choice, search.quote)


def solve_knapsack(search: Search) -> Floats | None:
    """Bound a level on which few rows bind. If a gap is left, returns per cohort the most that a job should add.

    On a level, most of a job's options are worth the same. Without the rows that have no price, they become one.
    """
    problem, relaxation, value = search.problem, search.relaxation, search.goal.value
    quote = price_afresh(relaxation, search.incumbent.best.choice, search.clock)
    is_priced = quote.prices * np.abs(relaxation.capacity) > 1e-3 * search.size
    options = np.flatnonzero(~search.is_hopeless(quote))
    column, row, amount = relaxation.entries(options)
    usage, counts = np.zeros((len(options), is_priced.sum())), is_priced[row]
    usage[column[counts], is_priced.cumsum()[row[counts]] - 1] = amount[counts]
    options = np.sort(options[unique_rows(np.column_stack((usage, value[options], problem.owner[options])))[0]])
    if len(options) - len(problem.size) > _MOST_IN_KNAPSACK:
        return None
    loose = copy(relaxation)
    loose.capacity = np.where(is_priced, relaxation.capacity, np.inf)
    if (choice := _solve(search, _core_of_all(search, loose, options), polls=1000)) is None:
        return None
    most = np.zeros(len(problem.size))
    np.maximum.at(most, problem.cohort, value[choice])
    return most


def _core_of_all(search: Search, relaxation: Relaxation, options: Ints) -> Core:
    return Core(relaxation, search.incumbent.best.choice, np.argsort(search.problem.cohort, kind="stable"), options)


def _solve(search: Search, core: Core, polls: int) -> Ints | None:
    """Prove the core's bound, and return its best choice if that is still of use."""
    model = core.pooled(search.size)
    start = np.bincount(core.base, minlength=len(search.problem.owner))[core.options].astype(float)
    outcome = model.program.solve_mip(
        search.clock.share(0.5),
        gap=search.gap / 2 * search.size * model.factor,
        polls=polls,
        start=start if start.sum() == len(core.base) else None,
    )
    search.prove(outcome.bound / model.factor)
    return None if outcome.columns is None or search.may_stop() else core.choice(outcome.columns.astype(float))
