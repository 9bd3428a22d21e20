"""Rows that cut off a choice whose workers no mix of full nodes can hold, such as too many that are greedy for CPUs.

A small LP prices the workers so that the nodes' best sets pay for as little of the choice as possible. No node can hold
more than its best set is worth, whatever the prices, and that is the row.
"""

import numpy as np

from rubick_opt.arrays import Floats, Ints
from rubick_opt.solver.mip.highs import Entries, Program, joined, summed
from rubick_opt.solver.relaxation.cuts import room_beside_the_immovable
from rubick_opt.solver.relaxation.lagrangian import Relaxation
from rubick_opt.solver.relaxation.pricing import Knapsacks, is_coarse

_MAX_CLASSES = 200  # with more, the LP is slow and the workers are varied enough to pack
_MAX_ROUNDS = 20
_MIN_EXCESS = 2e-3  # of the GPUs in the choice


def cut_by_sets(relaxation: Relaxation, choice: Ints) -> Relaxation | None:
    problem = relaxation.problem
    cluster, layouts, shapes = problem.cluster, problem.layouts, problem.layouts.shapes
    if not is_coarse(problem):
        return None
    room, fixed = room_beside_the_immovable(relaxation)
    chosen = np.bincount(problem.layout[choice], minlength=len(layouts.all))
    immovable = np.bincount(fixed, minlength=len(layouts.all))
    workers = layouts.workers_by_shape(np.maximum(chosen - immovable, 0))
    sacks = Knapsacks(problem, workers)
    counted = sacks.class_of >= 0
    demand = np.bincount(sacks.class_of[counted], workers[counted], sacks.classes)
    if not 0 < np.count_nonzero(demand) <= _MAX_CLASSES:
        return None
    gpus = np.zeros(sacks.classes)
    gpus[sacks.class_of[counted]] = shapes.need[counted, 0]
    states = sacks.states(room)
    _price_workers(sacks, demand.astype(float), gpus, *np.unique(states, return_counts=True))

    # Every worker, chosen or not, counts for what others would pay for its room.
    worth = np.full(len(workers), np.inf)
    for gpu_type, here in enumerate(shapes.pools.table(shapes.pool).T & counted):
        worth[here] = np.minimum(worth[here], sacks.worth_of(shapes.need[here], gpu_type))
    worth[np.isinf(worth)] = 0
    rows, capacity = [], []
    for types in shapes.pools.table(np.unique(shapes.pool_array[workers > 0])):
        confined = worth * shapes.pools.within(types)[shapes.pool]
        row = np.bincount(layouts.group_layout, confined[layouts.group_shape] * layouts.group_workers, len(chosen))
        most = sacks.value[states[types[cluster.type]]].sum() * (1 + 1e-9) + row @ immovable
        if row @ chosen - most > _MIN_EXCESS * (demand @ gpus):
            rows.append(row * layouts.may_fit)
            capacity.append(most)
    if not rows:
        return None
    table = np.array(rows)
    at, layout = np.nonzero(table)
    return relaxation.with_rows(Entries(layout, at, table[at, layout]), np.array(capacity))


def _price_workers(sacks: Knapsacks, demand: Floats, gpus: Floats, states: Ints, nodes: Ints) -> None:
    """Host as many of the GPUs as possible, generating sets as needed. Leaves `sacks` solved at the final prices."""
    classes = np.arange(sacks.classes)
    program = Program(-np.inf, np.r_[np.zeros(len(classes)), nodes])
    program.add_columns(gpus, demand, Entries(classes, classes, np.ones(len(classes))))
    prices, rent = gpus * (demand > 0), np.zeros(len(states))
    for _ in range(_MAX_ROUNDS):
        sacks.solve(prices)
        wanted, owner, members = sacks.sets_that_pay(states, rent, states[np.argsort(-nodes, kind="stable")], prices)
        if not len(wanted):
            return
        each = np.arange(len(wanted))
        supplies = summed(Entries(owner, members, -np.ones(len(owner))))
        takes = Entries(each, len(classes) + states.searchsorted(wanted), np.ones(len(each)))
        program.add_columns(np.zeros(len(each)), np.inf, joined(supplies, takes))
        vertex = program.solve_lp(primal=True)
        if vertex is None:
            return
        prices, rent = np.maximum(vertex.duals[classes], 0) * (demand > 0), vertex.duals[len(classes) :]
    sacks.solve(prices)
