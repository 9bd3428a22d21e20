"""Optimise the levels of the ranking one after another, and then the objective."""

from dataclasses import dataclass

from rubick_opt.objectives.offers import Floats
from rubick_opt.problem.decision import OPTIMAL_GAP, StoppedBy
from rubick_opt.solver import goals, steps
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.incumbent import Incumbent
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.pools import pool_supply
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.relaxation import Goal, Quote, Relaxation
from rubick_opt.solver.search import Search

DEFAULT_GAP = 0.01
_FEW_OPTIONS = 100  # up to here a proof of optimality usually takes milliseconds, so it is worth a try
_MAX_LEVEL_SEARCHES = 16  # beyond them, levels keep what the first draft gave them


@dataclass(frozen=True)
class Result:
    solution: Solution
    bound: float  # in the problem's scale
    levels_proven: bool
    stopped_by: StoppedBy
    relaxation: Relaxation
    quote: Quote  # the relaxation's prices


def optimise(problem: Problem, gap: float | None, clock: Clock, aim: float = DEFAULT_GAP) -> Result:
    ranking, supply, incumbent = problem.ranking, pool_supply(problem), Incumbent(problem, clock)
    effort = steps.BOUNDED if gap is None else steps.THOROUGH
    target = aim if gap is None else gap
    levels = len(ranking.most)

    def search_for(goal: Goal, within: float, until: Clock) -> Search:
        return Search(Relaxation(problem, supply, goal), incumbent, within, until)

    def maximise_holding(value: Floats, held: int, within: float, until: Clock) -> None:
        goal = goals.holding(problem, value, incumbent.best.choice, held)
        steps.run(search_for(goal, max(within, DEFAULT_GAP / 2), until), steps.HASTY, is_first=False)

    # Usually every job can have what it is owed, and then one pass settles all levels together.
    draft = None
    if ranking.open_levels(incumbent.rank):
        draft = search_for(goals.all_at_once(problem, incumbent.best.choice), target, clock.share(0.5))
        drafts_market = draft.relaxation, steps.run(draft, steps.DRAFT, is_first=True)
    drafted, unproven, timed_out, searches = incumbent.best, list[int](), False, 0
    for level in range(levels):
        if not ranking.is_open(level, incumbent.rank):
            continue
        # On a large instance, the draft serves a class as well as its own search would, and the objective better.
        is_due = level < len(ranking.fixed) or gap is not None or (steps.is_small(problem) and not unproven)
        if not is_due or searches == _MAX_LEVEL_SEARCHES:
            unproven.append(level)
            continue
        searches += 1
        until, value = clock.share(0.7 if level < len(ranking.fixed) else 0.3), ranking.value(level)
        search = search_for(goals.above(problem, value, incumbent.rank[:level]), 0.0, until)
        search.prove(ranking.most[level])
        if search.goal.is_fragile and not steps.is_small(problem):
            maximise_holding(value, level, 0.0, until)
        bounded = steps.DOGGED if level < len(ranking.fixed) else steps.HASTY
        steps.run(search, bounded if gap is None else effort, is_first=False)
        if not search.is_proven():
            unproven.append(level)
            timed_out |= until.is_up()

    # A decision that ranks higher on a level not proven best may be lower on the later ones, so they set no floor.
    goal = goals.above(problem, problem.worth, incumbent.rank[: unproven[0] + 1 if unproven else levels])
    if goal.is_fragile and incumbent.best is not drafted:
        maximise_holding(problem.worth, levels, target, clock)
    search = search_for(goal, target, clock)
    relaxation = search.relaxation
    if draft and not ranking.open_levels(incumbent.rank):  # no decision that ranks as high pays a fine
        search.prove(draft.bound)
    if draft and search.is_proven():
        relaxation, quote = drafts_market
    else:
        quote = steps.run(search, effort, is_first=draft is None)
    if gap is None and len(problem.owner) <= _FEW_OPTIONS:
        steps.polish(search, OPTIMAL_GAP)
    if unproven:
        incumbent.enforce_ranks()
    incumbent.settle_start()
    timed_out |= clock.is_up() and not search.is_proven()
    stopped_by: StoppedBy = "time" if timed_out else "gap" if search.is_proven() and not unproven else "stall"
    return Result(incumbent.best, search.bound, not unproven, stopped_by, relaxation, quote)
