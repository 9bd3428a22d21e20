"""Use up what a placement left free, and make it locally sensible."""

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Ints
from rubick_opt.solver.cluster import slots, unique_rows
from rubick_opt.solver.fitting import find_surely
from rubick_opt.solver.layouts import IDLE
from rubick_opt.solver.packing import Packing
from rubick_opt.solver.problem import Problem

_UPGRADE_PASSES = 8
_MISSES = 16  # in a row, after which the candidates are sifted again


class Settler:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        # Orders one job's options as decisions rank: a guarantee outweighs any value.
        self.merit = (
            problem.levels[-1] + 2.0 * (problem.levels[0] > 0) if len(problem.levels) > 1 else problem.levels[0]
        )
        options, jobs = problem.options_of(problem.cohort)
        starts = (problem.layout[options] != IDLE) & ~problem.kept[options]
        self._option, self._job = options[starts], jobs[starts]
        self._layout = problem.layout[self._option]

    def settle(self, packing: Packing, cost: Floats) -> None:
        """Afterwards no job could go back where it ran at no loss, and no waiting job fits. `cost` is per option."""
        self._put_back(packing)
        self._upgrade(packing, cost)
        self._put_back(packing)
        self.admit(packing, cost, self._job >= 0)

    def admit(self, packing: Packing, cost: Floats, among: Flags) -> None:
        """Start every waiting job that fits, those with the most merit for their cost first."""
        at = np.flatnonzero(among & (np.array(packing.layout) == IDLE)[self._job])
        at = at[self._may_fit(packing, at)]
        options = self._option[at]
        at = at[np.argsort(-self.merit[options] / (cost[options] + 1e-12), kind="stable")]
        too_large: set[int] = set()
        for job, option, layout in zip(self._job[at].tolist(), self._option[at].tolist(), self._layout[at].tolist()):
            if layout not in too_large and packing.layout[job] == IDLE and packing.within_limit(job, layout):
                hosts = find_surely(packing, layout)
                if hosts is None:
                    too_large.add(layout)
                else:
                    packing.seat(job, option, layout, hosts)

    def meeting_guarantees(self) -> Flags:
        return self.merit[self._option] >= 2

    def _put_back(self, packing: Packing) -> None:
        problem, choice = self._problem, np.array(packing.option)
        stay = problem.stay
        jobs = np.flatnonzero(problem.kept[stay] & (choice != stay) & (self.merit[stay] >= self.merit[choice]))
        away = list(zip(jobs.tolist(), stay[jobs].tolist(), problem.layout[stay[jobs]].tolist()))
        while True:  # each return may free someone else's home
            still_away = [each for each in away if not _go_home(packing, *each)]
            if len(still_away) == len(away):
                return
            away = still_away

    def _upgrade(self, packing: Packing, cost: Floats) -> None:
        at = np.arange(len(self._job))
        for _ in range(_UPGRADE_PASSES):
            choice = np.array(packing.option)
            at = at[self.merit[self._option[at]] > self.merit[choice][self._job[at]]]
            at = at[self._may_fit(packing, at)]
            new, old = self._option[at], choice[self._job[at]]
            gain = self.merit[new] - self.merit[old]
            at = at[np.argsort(-gain / np.maximum(cost[new] - cost[old], 1e-9), kind="stable")]
            misses = tried = 0
            for tried, each in enumerate(at, 1):  # noqa: B007
                job, option, layout = int(self._job[each]), int(self._option[each]), int(self._layout[each])
                if self.merit[option] > self.merit[packing.option[job]]:
                    misses = 0 if _switch(packing, job, option, layout) else misses + 1
                    if misses == _MISSES:
                        break
            at = at[tried:]
            if not len(at):
                return

    def _may_fit(self, packing: Packing, at: Ints) -> Flags:
        """Which candidates are worth a try. For a waiting job, False proves that there is no room."""
        problem = self._problem
        cluster, layouts = problem.cluster, problem.layouts
        shapes, pool = layouts.shapes, np.array(layouts.shapes.pool, dtype=np.intp)
        free = cluster.unpack(packing.free)
        job, new = self._job[at], self._layout[at]
        present = np.array(packing.layout)
        headroom = (np.array(problem.limit) - packing.held)[problem.tenant] + layouts.gpus[present]
        most_gpus = np.minimum(headroom, free[:, 0].sum() + layouts.gpus[present])
        passed = layouts.gpus[new] <= most_gpus[job]
        rest = np.flatnonzero(passed)
        if not len(rest):
            return passed

        # The first group stands for the layout.
        job, group = job[rest], layouts.group_start[new[rest]]
        shape, workers = layouts.group_shape[group], layouts.group_workers[group]
        first, alike = unique_rows(np.column_stack((cluster.type, free)))
        wanted = np.flatnonzero(np.bincount(shape, minlength=len(pool)))
        room_for = np.zeros(len(pool))
        for part in np.array_split(wanted, 1 + len(wanted) * len(first) // 500_000):
            fit = slots(shapes.need[part], free[first]) * shapes.accepts[pool[part]][:, cluster.type[first]]
            room_for[part] = fit @ np.bincount(alike)
        fits = room_for[shape] >= workers

        # A job that runs may also reuse its own nodes.
        own = np.flatnonzero(~fits & (present[job] != IDLE))
        job, shape, workers = job[own], shape[own], workers[own]
        host = np.array([hosts[0] if hosts else 0 for hosts in packing.hosts])[job]
        own_group = layouts.group_start[present[job]]
        room = free[host] + shapes.need[layouts.group_shape[own_group]]
        reusable = shapes.accepts[pool[shape], cluster.type[host]] & (shapes.need[shape] <= room).all(axis=1)
        reused = layouts.group_workers[own_group] * (room[:, 0] + 1e-9) // (shapes.need[shape, 0] + 1e-12)
        fits[own] = reusable & (room_for[shape] + reused >= workers)
        passed[rest] = fits
        return passed


def _go_home(packing: Packing, job: int, option: int, layout: int) -> bool:
    home, guards = packing.problem.home[job] or (), packing.problem.cluster.guards
    for node, load in packing.loads(layout, home):
        if (packing.free[node] + packing.residents[node].get(job, 0) - load) & guards != guards:
            return False
    if not packing.within_limit(job, layout):
        return False
    packing.release(job)
    return packing.seat(job, option, layout, home)


def _switch(packing: Packing, job: int, option: int, layout: int) -> bool:
    if not packing.within_limit(job, layout):
        return False
    was = packing.release(job)
    hosts = packing.find(layout)
    if hosts is None:
        packing.seat(job, *was)
    return hosts is not None and packing.seat(job, option, layout, hosts)
