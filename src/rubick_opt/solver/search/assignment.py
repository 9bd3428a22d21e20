"""Take one job off each of many nodes, and deal the gaps out again, as an assignment problem.

Where several resources run short, a snug fit takes a choice among hundreds of jobs, which no few nodes have.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rubick_opt.arrays import Floats, Ints
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.relaxation.lagrangian import Quote, Relaxation
from rubick_opt.solver.search.state import Search

_IMPORT_SECONDS = 0.5  # that SciPy may take, and that no clock can cut short
_NODES = 128  # per deal
_DEALS, _MAX_DEALS = 25, 400
_NOISE = 0.005  # of a node's worth; it lets jobs drift among gaps that suit them equally

Move = tuple[int, int, int]  # a job, its new option, and its new node or -1


def improve_by_deals(search: Search) -> None:
    """Go on while every dozen visits to each node close a fiftieth of the gap."""
    dealer, times = Dealer(search.relaxation, search.quote), 12 * max(len(search.problem.cluster.room) // _NODES, 2)
    for done in range(0, _MAX_DEALS, times):
        packing, before = search.incumbent.unpacked(), search.bound - search.value
        dealer.deal(packing, min(times, _MAX_DEALS - done), search.clock)
        search.incumbent.offer(packing)
        if search.may_stop() or search.bound - search.value > 0.98 * before:
            return


def fit_by_deals(search: Search) -> None:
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


class Dealer:
    """Only jobs with a single worker take part. Tenants' limits and floors are charged for, and then enforced."""

    def __init__(self, relaxation: Relaxation, quote: Quote) -> None:
        problem = self._problem = relaxation.problem
        self._relaxation, self._value = relaxation, relaxation.goal.value
        layouts, shapes = problem.layouts, problem.layouts.shapes
        self._is_single = (layouts.workers == 1)[problem.layout] & np.isfinite(self._value)
        shape = np.r_[layouts.group_shape, 0][layouts.group_start[:-1]]
        self._need, self._accepts = shapes.need[shape], shape  # per layout
        self._limits = len(relaxation.capacity) - relaxation.first_tenant
        self._prices = quote.prices[len(quote.prices) - self._limits :].copy()
        self._eagerness = np.minimum(quote.loss_if_idle(problem), 1e9)
        self._noise = _NOISE * np.abs(self._value[quote.best_options()]) @ problem.size / len(problem.cluster.room)
        self._rng = np.random.default_rng(0)

    def deal(self, packing: Packing, times: int, clock: Clock) -> None:
        if clock.seconds_left() < _IMPORT_SECONDS and "scipy.optimize" not in sys.modules:
            return
        choice = np.array(packing.option)
        left = (self._relaxation.capacity - self._relaxation.usage(choice))[self._relaxation.first_tenant :]
        for _ in range(times):
            if clock.is_up():
                return
            nodes = self._rng.permutation(len(packing.free))[:_NODES]
            lifted = self._lift(packing, nodes)
            chains = list(self._chains(choice, nodes, lifted, self._match(packing, choice, nodes, lifted)))
            if not chains:
                continue
            jobs, options, _ = np.array([move for chain in chains for move in chain]).T
            starts = np.cumsum([0, *map(len, chains[:-1])])
            extras = np.add.reduceat(self._usage(options) - self._usage(choice[jobs]), starts)
            self._prices *= np.where(extras.sum(axis=0) > left, 1.05, 0.97)
            for index in np.argsort(extras @ self._prices, kind="stable").tolist():
                if (extras[index] <= np.maximum(left, 0)).all() and _apply(packing, chains[index]):
                    left -= extras[index]
                    for job, option, _ in chains[index]:
                        choice[job] = option

    def _lift(self, packing: Packing, nodes: Ints) -> Ints:
        """Per node, the job to take off it, or now and then -1 so that it can gain one."""
        lifted = []
        for node, draw in zip(nodes.tolist(), self._rng.uniform(-0.1, 1, len(nodes)).tolist()):
            jobs = [job for job in packing.residents[node] if len(packing.hosts[job]) == 1]
            lifted.append(jobs[int(draw * len(jobs))] if jobs and draw > 0 else -1)
        return np.array(lifted)

    def _match(self, packing: Packing, choice: Ints, nodes: Ints, lifted: Ints) -> dict[int, tuple[int, int]]:
        """For each job that gets a gap, its option and the gap's position in `nodes`."""
        from scipy.optimize import linear_sum_assignment

        problem = self._problem
        room = problem.cluster.unpack([packing.free[node] for node in nodes.tolist()])
        room[lifted >= 0] += self._need[problem.layout[choice[lifted[lifted >= 0]]]]
        waiting = np.flatnonzero(choice == problem.idle)
        keenest = np.argsort(5 * self._noise * self._rng.random(len(waiting)) - self._eagerness[waiting], kind="stable")
        jobs = np.r_[lifted[lifted >= 0], waiting[keenest[: _NODES // 2]]]
        options, owner = problem.options_of(problem.cohort[jobs])
        usable = self._is_single[options] | (problem.offer[options] < 0)
        options, owner = options[usable], owner[usable]
        firsts, layout = owner.searchsorted(np.arange(len(jobs) + 1)), problem.layout[options]

        fits = problem.layouts.shapes.accepts(self._accepts[layout])[:, problem.cluster.type[nodes]]
        for need, free in zip(self._need[layout].T, room.T):
            fits &= need[:, None] <= free
        stays = np.flatnonzero(problem.kept[options])
        fits[stays] &= problem.home_node[jobs[owner[stays]], None] == nodes
        fits[firsts[:-1]] = False
        value = self._value[options] - self._usage(options) @ self._prices
        gain = value - np.maximum(value[firsts[:-1]], -1e4)[owner]  # a job that may not wait gains most
        gains = np.where(fits, gain[:, None], -np.inf)
        best = np.maximum.reduceat(gains, firsts[:-1]) + self._noise * self._rng.random((len(jobs), len(nodes)))
        return {
            int(jobs[at]): (int(options[firsts[at] + gains[firsts[at] : firsts[at + 1], gap].argmax()]), gap)
            for at, gap in np.transpose(linear_sum_assignment(np.maximum(best, 0), maximize=True)).tolist()
            if best[at, gap] > 0
        }

    def _chains(
        self, choice: Ints, nodes: Ints, lifted: Ints, matched: dict[int, tuple[int, int]]
    ) -> Iterator[list[Move]]:
        """Each job of a chain takes the gap of the next, so a chain can be carried out alone."""
        vacated, displaced = lifted.tolist(), {int(lifted[gap]) for _, gap in matched.values()}
        seen = {-1}
        for first in sorted(dict.fromkeys([*matched, *vacated]), key=displaced.__contains__):
            chain, job = [], first
            while job not in seen:
                seen.add(job)
                option, gap = matched.get(job) or (int(self._problem.idle[job]), None)
                chain.append((job, option, -1 if gap is None else int(nodes[gap])))
                job = -1 if gap is None else vacated[gap]
            is_same = len(chain) == 1 and job == first and chain[0][1] == choice[first]
            if chain and not is_same and all([self._value[option] > -np.inf for _, option, _ in chain]):
                yield chain

    def _usage(self, options: Ints) -> Floats:
        """Option by row, for tenants' limits and floors."""
        column, row, amount = self._relaxation.entries(options)
        usage, row = np.zeros((len(options), self._limits)), row - self._relaxation.first_tenant
        usage[column[row >= 0], row[row >= 0]] = amount[row >= 0]
        return usage


def _apply(packing: Packing, chain: list[Move]) -> bool:
    layout = packing.problem.layout
    before = [(job, packing.release(job)) for job, _, _ in chain]
    if all(node < 0 or packing.seat(job, option, int(layout[option]), (node,)) for job, option, node in chain):
        return True
    for job, _ in before:
        packing.release(job)
    for job, seat in before:
        if seat[2]:
            packing.seat(job, *seat)
    return False
