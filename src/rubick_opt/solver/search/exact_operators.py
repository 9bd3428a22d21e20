"""Operators that give HiGHS the exact model: of a few nodes, or of the whole cluster."""

import math
import random
from dataclasses import replace

import numpy as np

from rubick_opt.solver.mip.exact import ExactModel
from rubick_opt.solver.presolve.layouts import IDLE
from rubick_opt.solver.search.loop import Operator
from rubick_opt.solver.search.neighbourhoods import neighbourhood
from rubick_opt.solver.search.state import Search


class NeighbourhoodMip(Operator):
    """Solve a few nodes at a time again. Unlike annealing, it also moves jobs that share a GPU."""

    name = "neighbourhood MIP"

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._rng = random.Random(0)
        # A few visits reach only so much of a large cluster.
        self.share *= min(2 * self.params.neighbourhood_nodes / max(len(search.problem.cluster.room), 1), 1)

    def expected_work(self) -> float:
        if len(self.search.problem.cluster.room) <= 2 * self.params.neighbourhood_nodes:
            return math.inf
        return (0.02 + self.search.pass_work) * 2 ** (self.runs + 1)

    def run(self) -> float:
        search, size = self.search, self.params.neighbourhood_nodes + 4 * (self.runs % 3)
        packing, allowed, work = search.incumbent.unpacked(), self.expected_work(), 0.0
        while work < allowed and not search.may_stop():
            model = ExactModel(packing, *neighbourhood(packing, search.relaxation, search.dual, size, self._rng))
            outcome = model.solve(search.clock, scale=search.scale, gap=search.gap / 50 * search.scale, work=0.02)
            work += outcome.work + 2 * search.pass_work
            if outcome.improved and not search.incumbent.offer(packing):
                packing = search.incumbent.unpacked()
        return work


class WholeMip(Operator):
    """The exact model of all nodes, over ever more of the options that reduced-cost fixing leaves."""

    name = "whole MIP"
    _unfinished = 0  # runs
    _is_exhausted = False

    def expected_work(self) -> float:
        nodes = len(self.search.problem.cluster.room)
        if self._is_exhausted or 16 * nodes > self._most_columns:
            return math.inf
        return 0.02 * max(nodes / 12, 1) ** 2 * 3**self._unfinished

    @property
    def _most_columns(self) -> int:
        return self.params.most_exact_columns * (4 if self.search.budget.work_left == math.inf else 1)

    def run(self) -> float:
        search, problem = self.search, self.search.problem
        core = search.promising(30 * 4 ** min(self.runs, 8))
        jobs = np.union1d(core.jobs, np.flatnonzero(problem.layout[core.base] != IDLE))
        jobs = jobs[np.argsort(problem.job_class[jobs], kind="stable")]
        core = replace(core, jobs=jobs, options=np.union1d(core.options, core.base[jobs]))
        packing = search.incumbent.unpacked()
        model = ExactModel(packing, core, np.arange(len(problem.cluster.room)))
        if model.width > self._most_columns:
            self._is_exhausted = True
            return 4 * search.pass_work
        is_complete = core.outside_bound <= search.target_bound
        gap = 0.99 * (search.target_bound - search.value)
        outcome = model.solve(search.clock, scale=search.scale, gap=gap, work=self.expected_work())
        search.tighten_bound(core.bound(outcome.bound))
        if outcome.improved:
            search.incumbent.offer(packing)
            # HiGHS shuffles jobs whose moves are free, and placement does not.
            search.try_choice(search.incumbent.best.choice, search.dual)
        self._is_exhausted = is_complete and outcome.finished
        if outcome.finished:  # it lacked only options, and the next run has more
            self.share = self.params.first_share / self.params.share_decay
        else:
            self._unfinished += 1
        return outcome.work + 4 * search.pass_work
