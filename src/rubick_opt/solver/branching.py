"""Settle a core's whole numbers by branch and bound on one warm LP.

HiGHS's own MIP solver spends longer setting up than this takes to finish, and cannot be paused to try a placement.
"""

import heapq
from collections.abc import Iterator
from itertools import count

import numpy as np

from rubick_opt.objectives.offers import Floats, Ints
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.core import Core
from rubick_opt.solver.highs import Entries, Program, Vertex

Limits = dict[int, tuple[float, float]]  # the columns that a branch has narrowed


class Tree:
    def __init__(self, core: Core, scale: float) -> None:
        """`scale` is about the size of the optimum."""
        self._core = core
        relaxation, options = core.relaxation, core.options
        problem, rows = relaxation.problem, len(relaxation.capacity)
        self._factor, self._outside = 1e3 / scale, core.outside_value()
        self._upper = problem.size[problem.owner[options]].astype(float)
        self._weight = problem.layouts.gpus[problem.layout[options]] + 0.1
        lower, upper, entries = core.rows()
        self._program = Program(lower, upper)
        self._program.add_columns(relaxation.goal.value[options] * self._factor, self._upper, entries)
        # Outsiders may already overfill a row. Overfilling at a steep price keeps the program feasible.
        every = np.arange(rows)
        self._program.add_columns(np.full(rows, -1e5), np.inf, Entries(every, every, np.full(rows, -1.0)))
        self._applied: Limits = {}
        self._ticket = count()
        self._open: list[tuple[float, int, Limits]] = [(-np.inf, next(self._ticket), {})]
        self._closed_bound = -np.inf
        self.prices: Floats | None = None  # at the root
        self.best_value = -np.inf
        self.nodes = 0

    @property
    def bound(self) -> float:
        """On every choice, inside the core or not."""
        return max(self._core.outside_bound, self.inner_bound)

    @property
    def inner_bound(self) -> float:
        return max(self._closed_bound, -self._open[0][0] if self._open else -np.inf)

    def grow(self, tolerance: float, nodes: int, clock: Clock) -> Ints | None:
        """Explore until the best choice is within `tolerance` of the core's bound, or `nodes` are spent.

        Returns that choice if it is new.
        """
        found, stop = None, self.nodes + nodes
        while self._open and self.nodes < stop and -self._open[0][0] > self.best_value + tolerance:
            negated, _, limits = heapq.heappop(self._open)
            for counts in self._plunge(limits, -negated, tolerance):
                found = self._core.choice(counts)
            if clock.is_up():
                break
        return found

    def _plunge(self, limits: Limits, bound: float, tolerance: float) -> Iterator[Ints]:
        """Follow the likelier branch down to whole numbers, and leave the others open."""
        while (vertex := self._solve(limits)) is not None:
            bound = vertex.objective / self._factor + self._outside
            columns = vertex.columns[: len(self._upper)]
            nearest = np.rint(columns)
            doubt = np.abs(columns - nearest)
            if doubt.max(initial=0) < 1e-6:
                self._closed_bound = max(self._closed_bound, bound)
                if bound > self.best_value:
                    self.best_value = bound
                    yield nearest.astype(np.intp)
                return
            if bound <= self.best_value + tolerance:
                heapq.heappush(self._open, (-bound, next(self._ticket), limits))
                return
            column = int(np.argmax((doubt >= 1e-6) * self._weight * (doubt + 0.25)))
            low, high = limits.get(column, (0, self._upper[column]))
            below = np.floor(columns[column])
            down, up = limits | {column: (low, below)}, limits | {column: (below + 1, high)}
            limits, later = (up, down) if nearest[column] > below else (down, up)
            heapq.heappush(self._open, (-bound, next(self._ticket), later))
        if not self._program.is_infeasible():
            self._closed_bound = max(self._closed_bound, bound)

    def _solve(self, limits: Limits) -> Vertex | None:
        changes = {column: (0.0, self._upper[column]) for column in self._applied if column not in limits}
        changes |= {column: span for column, span in limits.items() if self._applied.get(column) != span}
        if changes:
            columns = sorted(changes)
            self._program.set_bounds(columns, *zip(*map(changes.__getitem__, columns)))
        self._applied = limits
        self.nodes += 1
        vertex = self._program.solve_lp()
        if vertex is not None and self.prices is None:
            self.prices = vertex.duals[: len(self._core.relaxation.capacity)] / self._factor
        return vertex
