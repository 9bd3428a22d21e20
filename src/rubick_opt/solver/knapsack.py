"""Settle a level on which only a few rows bind, such as a class that overfills its tenant's limit.

On a level, most of a job's options are worth the same, and such ties crowd every core. Without the rows that have no
price they become one option, and what is left is a small knapsack.
"""

from copy import copy

import numpy as np

from rubick_opt.objectives.offers import Floats
from rubick_opt.solver.cluster import unique_rows
from rubick_opt.solver.core import Core
from rubick_opt.solver.prices import price_afresh
from rubick_opt.solver.search import Search

_MOST_CHOICES = 600  # options beyond one per cohort
_POLLS = 1000


def solve_knapsack(search: Search) -> Floats | None:
    """Prove its bound. If that leaves a gap, returns per cohort the most that a job adds in its best solution."""
    problem, relaxation, choice = search.problem, search.relaxation, search.incumbent.best.choice
    quote, value = price_afresh(relaxation, choice, search.clock), search.goal.value
    is_priced = quote.prices * np.abs(relaxation.capacity) > 1e-3 * search.size
    options = np.flatnonzero(~search.is_hopeless(quote))
    column, row, amount = relaxation.entries(options)
    usage, counts = np.zeros((len(options), is_priced.sum())), is_priced[row]
    usage[column[counts], is_priced.cumsum()[row[counts]] - 1] = amount[counts]
    options = np.sort(options[unique_rows(np.column_stack((usage, value[options], problem.owner[options])))[0]])
    if len(options) - len(problem.size) > _MOST_CHOICES:
        return None
    loose = copy(relaxation)
    loose.capacity = np.where(is_priced, relaxation.capacity, np.inf)
    core = Core(loose, choice, np.argsort(problem.cohort, kind="stable"), options)
    model = core.pooled(search.size)
    outcome = model.program.solve_mip(search.clock.share(0.5), gap=0, polls=_POLLS)
    search.prove(outcome.bound / model.factor)
    if outcome.columns is None or search.may_stop():
        return None
    most = np.zeros(len(problem.size))
    np.maximum.at(most, problem.cohort, value[core.choice(outcome.columns.astype(float))])
    return most
