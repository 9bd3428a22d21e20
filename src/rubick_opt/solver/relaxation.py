"""The pooled relaxation: rows that every valid decision obeys, and the bound that any prices on them prove."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rubick_opt.objectives.offers import Floats, Ints, ranges
from rubick_opt.problem.instance import Span
from rubick_opt.solver.highs import Entries, joined
from rubick_opt.solver.problem import Problem

_MAX_POOLS = 96


class Row(NamedTuple):
    """A resource summed over the nodes of some GPU types, or their GPUs counted in whole bundles."""

    types: Sequence[int]
    resource: int
    bundle: int | None = None
    within: Span | None = None


@dataclass(frozen=True)
class Supply:
    """Rows that depend only on an option's layout, stored by layout."""

    capacity: Floats
    start: Ints
    layout: Ints
    row: Ints
    coefficient: Floats
    names: Sequence[Row] = ()


@dataclass(frozen=True)
class Goal:
    """Maximise `value`, which is -inf for banned options, while each earlier level stays at or above its floor."""

    value: Floats
    floors: Sequence[tuple[Floats, float]] = ()


@dataclass(frozen=True)
class Quote:
    """The relaxation at some prices. A choice is worth at most `bound` less the regrets of its options."""

    prices: Floats
    bound: float
    reduced: Floats  # per option: its value less the price of what it uses
    surplus: Floats  # per cohort: its best reduced value
    owner: Ints

    @cached_property
    def regret(self) -> Floats:
        return self.surplus[self.owner] - self.reduced

    def best_options(self) -> Ints:
        """Per cohort."""
        ties = np.flatnonzero(self.reduced == self.surplus[self.owner])
        best = np.empty(len(self.surplus), dtype=np.intp)
        best[self.owner[ties]] = ties
        return best


class Relaxation:
    """The rows are the supply's, then one per limited tenant, then one per floor."""

    def __init__(self, problem: Problem, supply: Supply, goal: Goal) -> None:
        self.problem, self.supply, self.goal = problem, supply, goal
        self.capacity = np.concatenate((supply.capacity, problem.limit[1:], [-floor for _, floor in goal.floors]))
        self.first_tenant = len(supply.capacity)
        self.first_floor = self.first_tenant + len(problem.limit) - 1
        self._tenant = problem.tenant[problem.member][problem.owner]
        self._gpus = problem.layouts.gpus[problem.layout]

    def entries(self, options: Ints) -> Entries:
        """A column for each of these options."""
        supply = self.supply
        layout = self.problem.layout[options]
        starts = supply.start[layout]
        lengths = supply.start[layout + 1] - starts
        at = ranges(starts, lengths)
        parts = [Entries(np.arange(len(options)).repeat(lengths), supply.row[at], supply.coefficient[at])]
        tenant, gpus = self._tenant[options], self._gpus[options]
        limited = np.flatnonzero(tenant * gpus)
        parts.append(Entries(limited, self.first_tenant - 1 + tenant[limited], gpus[limited]))
        for row, (level, _) in enumerate(self.goal.floors, self.first_floor):
            adds = np.flatnonzero(level[options])
            parts.append(Entries(adds, np.full(len(adds), row), -level[options[adds]]))
        return joined(*parts)

    def usage(self, options: Ints) -> Floats:
        entries = self.entries(options)
        return np.bincount(entries.row, entries.coefficient, len(self.capacity)).astype(float)

    def quote(self, prices: Floats) -> Quote:
        """Evaluate the Lagrangian dual. Prices below 0 count as 0."""
        problem, supply = self.problem, self.supply
        prices = np.maximum(prices, 0)
        layout_price = np.bincount(supply.layout, supply.coefficient * prices[supply.row], len(problem.layouts.all))
        reduced = self.goal.value - layout_price[problem.layout]
        tenant_price = prices[self.first_tenant : self.first_floor]
        if tenant_price.any():
            reduced -= np.append(0, tenant_price)[self._tenant] * self._gpus
        for price, (level, _) in zip(prices[self.first_floor :], self.goal.floors):
            reduced += price * level
        surplus = np.maximum.reduceat(reduced, problem.start[:-1])
        bound = float((surplus * problem.size).sum() + (prices * self.capacity).sum())
        return Quote(prices, bound, reduced, surplus, problem.owner)


def pool_supply(problem: Problem) -> Supply:
    """For each set of GPU types: what must run there cannot exceed what is there."""
    cluster, layouts = problem.cluster, problem.layouts
    shapes = layouts.shapes
    live = np.flatnonzero(layouts.may_fit[layouts.group_layout])
    group_pool = np.array(shapes.pool, dtype=np.intp)[layouts.group_shape[live]]
    demand = np.bincount(group_pool, minlength=len(shapes.accepts))
    sets = shapes.accepts[np.argsort(-demand, kind="stable")[: min(np.count_nonzero(demand), _MAX_POOLS)]]
    covered = sets.sum(axis=0)
    if (len(sets) == _MAX_POOLS or (covered > 1).any()) and not (sets >= (covered > 0)).all(axis=1).any():
        sets = np.vstack((sets, np.ones_like(sets[0])))

    names: list[Row] = []
    capacity: list[float] = []
    parts = [Entries(live[:0], live[:0], np.zeros(0))]
    for accepted in sets:
        groups = live[(shapes.accepts <= accepted).all(axis=1)[group_pool]]
        present, position = np.unique(layouts.group_layout[groups], return_inverse=True)
        types = np.flatnonzero(accepted).tolist()
        for name, per_layout, total in _pool_rows(problem, types, groups, present, position, accepted[cluster.type]):
            used = np.flatnonzero(per_layout)
            parts.append(Entries(present[used], np.full(len(used), len(names)), per_layout[used]))
            names.append(name)
            capacity.append(total)
    return supply_of(problem, joined(*parts), np.array(capacity), names)


def supply_of(problem: Problem, entries: Entries, capacity: Floats, names: Sequence[Row] = ()) -> Supply:
    order = np.argsort(entries.column, kind="stable")
    layout = entries.column[order]
    start = np.searchsorted(layout, np.arange(len(problem.layouts.all) + 1))
    return Supply(capacity, start, layout, entries.row[order], entries.coefficient[order], names)


def _pool_rows(
    problem: Problem, types: Sequence[int], groups: Ints, present: Ints, position: Ints, nodes: np.ndarray
) -> Iterator[tuple[Row, Floats, float]]:
    cluster, layouts = problem.cluster, problem.layouts
    need, workers = layouts.shapes.need[layouts.group_shape[groups]], layouts.group_workers[groups]
    held = cluster.capacity[nodes]
    totals, gpus = held.sum(axis=0), need[:, 0]

    def per_layout(per_worker: Floats) -> Floats:
        return np.bincount(position, per_worker * workers, len(present)).astype(float)

    for resource, full in enumerate(cluster.full):
        # A resource that no worker takes faster than it takes GPUs never runs out first.
        implied = resource and totals[0] and (need[:, resource] * totals[0] <= gpus * totals[resource]).all()
        if need[:, resource].any() and not implied:
            yield Row(types, resource), per_layout(need[:, resource] / full), totals[resource] / full

    # A node with 7 GPUs holds one worker of 4, not 1.75; likewise for gangs in a rack, and for jobs in the cluster.
    for bundle, count in _bundles(gpus, held[:, 0]):
        yield Row(types, 0, bundle, "node"), per_layout(gpus // bundle), count
    layout_gpus = per_layout(gpus)
    racked = layout_gpus * layouts.in_rack[present]
    for bundle, count in _bundles(racked, np.bincount(cluster.rack[nodes], held[:, 0])):
        yield Row(types, 0, bundle, "rack"), racked // bundle, count
    for bundle, count in _bundles(layout_gpus, totals[:1]):
        yield Row(types, 0, bundle, "cluster"), layout_gpus // bundle, count


def _bundles(sizes: Floats, domains: np.ndarray) -> Iterator[tuple[int, float]]:
    """The sizes whose whole bundles leave a share of the domains' GPUs unused, with how many bundles fit."""
    for size in np.unique(sizes[sizes > 1])[-8:].tolist():
        count = (domains // size).sum()
        if count * size < 0.96 * domains.sum():
            yield int(size), count
