"""Each job's best timetable at given prices: a knapsack over the slots, solved for all jobs at once."""

from typing import NamedTuple

import numpy as np

from rubick_opt.arrays import Floats, Ints, ranges
from rubick_opt.horizon.model import OFF, Model
from rubick_opt.horizon.terms import ROUNDING

_MOST_STEPS = 200_000  # from the partial timetables of one slot to those of the next
_WAGES = 8


class Responses(NamedTuple):
    jobs: Ints
    timetables: Ints  # each beats its job's floor
    ceiling: Floats  # per job: no timetable has a greater payoff, which is its utility less its cost


def respond(model: Model, costs: Floats, floor: Floats) -> Responses:
    """`costs` is slot by way, and infinite where a way is closed.

    Partial timetables grow slot by slot. One is dropped if another of its job has done as much for no more, or if it
    cannot beat the job's best so far.
    """
    slots, ways = model.slots, np.diff(model.start)
    costs = np.where(np.arange(slots)[:, None] >= model.first_slot[model.job], costs, np.inf)
    utility = np.column_stack((np.maximum.accumulate(model.utility[:, ::-1], axis=1)[:, ::-1], np.zeros(model.jobs)))
    wages, prospects = _prospects(model, costs)
    costs, progress = np.column_stack((costs, np.zeros(slots))), np.r_[model.progress, 0]  # so that OFF indexes them

    best, unexplored = floor.copy(), floor.copy()
    job = np.flatnonzero(floor < utility[:, 0])
    done, spent = np.zeros(len(job)), np.zeros(len(job))
    trail: list[tuple[Ints, Ints]] = []  # per slot: each partial timetable's way, and its parent in the slot before
    timetables = np.full((model.jobs, slots), OFF)
    for slot in range(slots):
        parent = np.arange(len(job)).repeat(ways[job] + 1)
        way = ranges(model.start[job], ways[job] + 1)
        job = job[parent]
        way[way == model.start[job + 1]] = OFF
        done, spent = done[parent] + progress[way], spent[parent] + costs[slot, way]

        left = 1 - ROUNDING - done
        payoff = np.where(left <= 0, model.utility[job, slot] - spent, -np.inf)
        better = np.flatnonzero(payoff > best[job])
        better = better[np.argsort(-payoff[better], kind="stable")]
        better = better[np.unique(job[better], return_index=True)[1]]
        best[job[better]] = payoff[better]
        timetables[job[better]] = _traced([*trail, (way, parent)], better, slots)

        kept = np.flatnonzero(left > 0)
        soonest = np.minimum(slot + np.ceil(left[kept] / model.fastest[job[kept]] - ROUNDING), slots).astype(np.intp)
        hope = utility[job[kept], soonest]
        for wage, prospect in zip(wages, prospects[slot + 1]):
            np.minimum(hope, prospect[job[kept]] - wage[job[kept]] * left[kept], out=hope)
        hope -= spent[kept]
        hopeful = np.flatnonzero(hope > best[job[kept]])
        hopeful = hopeful[_frontier(job[kept[hopeful]], done[kept[hopeful]], spent[kept[hopeful]])]
        kept, hope = kept[hopeful], hope[hopeful]
        if (ways[job[kept]] + 1).sum() > _MOST_STEPS:  # those let go still count in the ceiling
            order = np.argsort(best[job[kept]] - hope, kind="stable")
            fits = (ways[job[kept[order]]] + 1).cumsum() <= _MOST_STEPS
            np.maximum.at(unexplored, job[kept[order[~fits]]], hope[order[~fits]])
            kept = kept[order[fits]]
        trail.append((way[kept], parent[kept]))
        job, done, spent = job[kept], done[kept], spent[kept]
        if not len(job):
            break
    jobs = np.flatnonzero(best > floor)
    return Responses(jobs, timetables[jobs], np.maximum(best, unexplored))


def _prospects(model: Model, costs: Floats) -> tuple[Floats, Floats]:
    """Some wages per job, and per slot the most that it could gain from then on if it were paid each for its progress.

    That, less the wage for the work that it has left, bounds what it can really gain.
    """
    able, starts = np.diff(model.start) > 0, model.start[:-1]
    rates = np.zeros((model.slots, model.jobs))
    rates[:, able] = np.minimum.reduceat(costs / model.progress, starts[able], axis=1)
    wages = np.quantile(np.nan_to_num(rates, posinf=0), np.linspace(0, 1, _WAGES), axis=0)
    profits = np.zeros((model.slots, *wages.shape))
    profits[..., able] = np.maximum.reduceat(
        wages[:, model.job] * model.progress - costs[:, None], starts[able], axis=2
    )
    prospects = np.full((model.slots + 1, *wages.shape), -np.inf)
    for slot in reversed(range(model.slots)):
        prospects[slot] = np.maximum(profits[slot], 0) + np.maximum(model.utility[:, slot], prospects[slot + 1])
    return wages, prospects


def _frontier(job: Ints, done: Floats, spent: Floats) -> Ints:
    """Those that spent less than any other of their job that has done as much."""
    order = np.lexsort((spent, -done, job))
    # Ranks are exact, and can be shifted so that each job's lie below those of the job before.
    rank = np.unique(spent, return_inverse=True)[1][order] - job[order] * len(job)
    return order[rank < np.minimum.accumulate(np.r_[len(job), rank])[:-1]]


def _traced(trail: list[tuple[Ints, Ints]], at: Ints, slots: int) -> Ints:
    timetables = np.full((len(at), slots), OFF)
    for slot, (way, parent) in reversed(list(enumerate(trail))) if len(at) else ():
        timetables[:, slot], at = way[at], parent[at]
    return timetables
