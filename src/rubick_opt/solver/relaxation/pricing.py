"""Workers sorted into a few *classes*, and the best set of them for every room, by dynamic programming on a grid.

Needs are rounded down onto the grid and some resources are ignored. So no real set of workers is missed, and the
values are true upper bounds.
"""

import math
from dataclasses import dataclass
from operator import lt

import numpy as np

from rubick_opt.arrays import Floats, Ints, unique_rows
from rubick_opt.solver.presolve.problem import Problem

# The most cells per resource, by how many resources the grid has besides GPUs.
_EXACT_CELLS = (0, 128, 40)
_ROUNDED_CELLS = (0, 48, 20)
_FINE_CELLS = (0, 512, 96)
_MOST_STATES = 1_000_000  # on all fine grids together
_COMMON_STATES = 12


@dataclass(frozen=True)
class _Grid:
    resources: Ints  # GPUs, then at most two more
    step: Floats
    extent: tuple[int, ...]

    def cells(self, amounts: Floats) -> Ints:
        return (amounts[..., self.resources] // self.step).astype(np.intp)

    @property
    def strides(self) -> Ints:
        return np.r_[np.cumprod(self.extent[:0:-1])[::-1], 1].astype(np.intp)


def is_coarse(problem: Problem) -> bool:
    """Whether knapsacks are affordable: they have a layer per GPU of a node, and a grid per type."""
    return bool(0 < problem.cluster.capacity[:, 0].max(initial=0) <= 128 and len(problem.cluster.types) <= 500)


class Knapsacks:
    """A *state* is a room on the grid of one GPU type. Workers without a GPU have no class, and are left out."""

    def __init__(self, problem: Problem, workers: Floats, *, fine: bool = False) -> None:
        """`workers` says, per shape, how many are likely to run."""
        cluster, layouts, shapes = problem.cluster, problem.layouts, problem.layouts.shapes
        live = (
            np.bincount(layouts.group_shape, layouts.may_fit[layouts.group_layout], len(workers)) * shapes.need[:, 0]
            > 0
        )
        accepts = shapes.pools.table(shapes.pool) & live[:, None]
        layer = fine * _MOST_STATES / len(cluster.types) / (cluster.capacity[:, 0].max() + 1)
        self._grids = [
            _grid_for(cluster.capacity[cluster.type == t], shapes.need[here], workers[here], layer)
            for t, here in enumerate(accepts.T)
        ]
        step = np.full(shapes.need.shape, 1e300)
        for grid, here in zip(self._grids, accepts.T):
            at = np.ix_(here, grid.resources)
            step[at] = np.minimum(step[at], grid.step)
        rounded = (shapes.need // step * step)[live]
        first, alike = unique_rows(np.column_stack((shapes.pool_array[live], rounded)))
        self.classes = len(first)
        self.class_of = np.full(len(live), -1)  # per shape
        self.class_of[live] = alike

        self._type = cluster.type
        self._offset = np.cumsum([0] + [np.prod(grid.extent) for grid in self._grids])
        self._members = [np.flatnonzero(here) for here in accepts[live][first].T]
        self._cells = [grid.cells(rounded[first[members]]) for grid, members in zip(self._grids, self._members)]
        self.value = np.zeros(self._offset[-1])  # per state, at the last prices
        self._last = np.full(len(self.value), -1)  # the class of one worker of the state's best set
        self._before = np.zeros(len(self.value), dtype=np.intp)  # the state that this worker leaves

    def states(self, room: Floats) -> Ints:
        """For rooms indexed first by node and last by resource."""
        states = np.zeros(room.shape[:-1], dtype=np.intp)
        for t, grid in enumerate(self._grids):
            states[self._type == t] = self._offset[t] + grid.cells(room[self._type == t]) @ grid.strides
        return states

    def worth_of(self, need: Floats, gpu_type: int) -> Floats:
        """The most that other workers would pay for the room of each of these, on a node of this type."""
        grid = self._grids[gpu_type]
        return self.value[
            self._offset[gpu_type] + np.minimum(grid.cells(need), np.array(grid.extent) - 1) @ grid.strides
        ]

    def bids(self) -> Floats:
        """Per class: the most that workers would pay for its room, on the type where that is least."""
        bids = np.full(self.classes, np.inf)
        for grid, offset, members, cells in zip(self._grids, self._offset, self._members, self._cells):
            states = offset + np.minimum(cells, np.array(grid.extent) - 1) @ grid.strides
            bids[members] = np.minimum(bids[members], self.value[states])
        return np.where(bids < np.inf, bids, 0)

    def solve(self, prices: Floats) -> None:
        """Fill every state with the workers that pay most, at these prices per class."""
        self.value[:], self._last[:] = 0, -1
        for grid, offset, members, cells in zip(self._grids, self._offset, self._members, self._cells):
            states = slice(offset, offset + math.prod(grid.extent))
            value, last = self.value[states].reshape(grid.extent), self._last[states].reshape(grid.extent)
            paid = np.flatnonzero((prices[members] > 0) & (cells < grid.extent).all(axis=1))
            # The small go first, so that a class which smaller ones outbid is seen to be of no use.
            paid = paid[np.argsort(cells[paid] @ grid.strides, kind="stable")]
            for at, need, price in zip(paid.tolist(), cells[paid].tolist(), prices[members[paid]].tolist()):
                is_useful = price > value[tuple(need)]
                while is_useful and all(map(lt, need, grid.extent)):  # one such worker, then two, then four
                    after = tuple([slice(each, None) for each in need])
                    totals = value[tuple([slice(-each or None) for each in need])] + price
                    np.copyto(last[after], at, where=totals > value[after])
                    np.maximum(value[after], totals, out=value[after])
                    need, price = [2 * each for each in need], 2 * price
            here = np.flatnonzero(self._last[states] >= 0) + offset
            self._before[here] = here - (cells @ grid.strides)[self._last[here]]
            self._last[here] = members[self._last[here]]

    def sets_that_pay(self, states: Ints, rent: Floats, commonest: Ints, prices: Floats) -> tuple[Ints, Ints, Ints]:
        """Sets worth more than their state's rent: their states, and for each worker its set's position and class.

        That is the best set of each state, and for the commonest states the best around each class, which saves
        most of the rounds. `states` is ascending.
        """
        wanted = [states[self.value[states] > rent + 1e-9]]
        firsts, rests = [states[:0]], [wanted[0]]
        for state in commonest[:_COMMON_STATES].tolist():
            first, rest = self._steps_from(state)
            pays = (prices[first] > 0) & (prices[first] + self.value[rest] > rent[states.searchsorted(state)] + 1e-9)
            wanted.append(np.full(pays.sum(), state))
            firsts.append(first[pays])
            rests.append(rest[pays])
        owner, classes = self._best_sets(np.concatenate(rests))
        first = np.concatenate(firsts)
        return np.concatenate(wanted), np.r_[owner, len(wanted[0]) + np.arange(len(first))], np.r_[classes, first]

    def _best_sets(self, states: Ints) -> tuple[Ints, Ints]:
        """For each worker of these states' best sets: its state's position in the argument, and its class."""
        owner, owners, classes = np.arange(len(states)), [states[:0]], [states[:0]]
        while len(states):
            more = self._last[states] >= 0
            owner, states = owner[more], states[more]
            owners.append(owner)
            classes.append(self._last[states])
            states = self._before[states]
        return np.concatenate(owners), np.concatenate(classes)

    def _steps_from(self, state: int) -> tuple[Ints, Ints]:
        """The classes that fit in a state, and the state that each leaves."""
        t = int(np.searchsorted(self._offset, state, side="right")) - 1
        grid, cells = self._grids[t], self._cells[t]
        fits = (cells <= np.array(np.unravel_index(state - self._offset[t], grid.extent))).all(axis=1)
        return self._members[t][fits], state - cells[fits] @ grid.strides


def _grid_for(capacity: Floats, need: Floats, workers: Floats, layer: float) -> _Grid:
    """Span the resources that the likely workers take faster than they take GPUs, on the leaner nodes.

    It is made finer than usual while that takes no more than `layer` states per GPU.
    """
    share = need / np.maximum(np.quantile(capacity, 0.1, axis=0), 1)
    pressure = workers @ np.maximum(share - share[:, :1] - 1e-6, 0) * (capacity.max(axis=0) > 1e3)
    ranked = np.argsort(-pressure, kind="stable")[:2]
    extra = ranked[pressure[ranked] > max(0.2 * pressure.max(), 0.002 * (workers @ share[:, 0]))]
    steps = [1.0]
    fine = min(_FINE_CELLS[len(extra)], int(layer ** (1 / max(len(extra), 1))))
    for resource in extra:
        most = capacity[:, resource].max()
        common = float(np.gcd.reduce(np.minimum(need[:, resource], 2.0**62).astype(np.int64)))
        exact = most < common * (max(_EXACT_CELLS[len(extra)], fine) + 1)
        steps.append(common if exact else np.floor(most * (1 - 1e-9) / max(_ROUNDED_CELLS[len(extra)], fine)))
    resources = np.r_[0, extra]
    extent = (capacity[:, resources].max(axis=0) // steps + 1).astype(int)
    return _Grid(resources, np.array(steps), tuple(extent.tolist()))
