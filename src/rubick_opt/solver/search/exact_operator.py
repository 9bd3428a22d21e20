"""The operator that gives HiGHS the exact model. It closes the gap on small clusters."""

import math
from dataclasses import replace

import numpy as np

from rubick_opt.solver.mip.exact import ExactModel
from rubick_opt.solver.presolve.layouts import IDLE
from rubick_opt.solver.search.loop import Operator


class ExactMip(Operator):
    """The exact model of all nodes, over ever more of the options that reduced-cost fixing leaves."""

    name = "exact model"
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
        model = ExactModel(packing, core)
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
