"""Turn a solution of the configuration LP into a placement, by putting workers where its patterns have room."""

from collections.abc import Container, Sequence

import numpy as np

from rubick_opt.solver.placement.demand import Demand
from rubick_opt.solver.placement.devices import new_packing
from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.presolve.current_placement import Hosts
from rubick_opt.solver.presolve.problem import Problem
from rubick_opt.solver.relaxation.configuration_lp import Rounding


def follow_patterns(problem: Problem, rounding: Rounding) -> tuple[Packing, list[int]]:
    """Returns the packing, and the jobs that the rounded choice runs and that found no such room."""
    packing = new_packing(problem, Demand(problem, rounding.choice))
    packing.keep_in_place(np.flatnonzero(problem.kept[rounding.choice]))
    planned, waiting = _PlannedRoom(packing, rounding), dict[int, list[int]]()
    for job in np.flatnonzero(~problem.kept[np.array(packing.option)]).tolist():
        waiting.setdefault(int(problem.job_class[job]), []).append(job)
    options = rounding.starts
    for option, job_class, layout in zip(
        options.tolist(), problem.owner[options].tolist(), problem.layout[options].tolist()
    ):
        jobs = waiting.get(job_class)
        if jobs and (hosts := planned.find(layout)) and packing.assign(jobs[-1], option, layout, hosts):
            jobs.pop()
            planned.take(layout, hosts)
    is_missing = (problem.offer[rounding.choice] >= 0) & (np.array(packing.option) == problem.idle)
    return packing, np.flatnonzero(is_missing).tolist()


class _PlannedRoom:
    def __init__(self, packing: Packing, rounding: Rounding) -> None:
        self._packing, self._layouts, self._class_of = packing, packing.problem.layouts, rounding.class_of.tolist()
        self._nodes: dict[int, list[int]] = {}  # per worker class: a node for each worker that the patterns hold
        for node, worker_class in zip(rounding.worker_node.tolist(), rounding.worker_class.tolist()):
            self._nodes.setdefault(worker_class, []).append(node)
        self._picked: list[int] = []

    def find(self, layout: int) -> Hosts | None:
        groups, level, _ = self._layouts.all[layout]
        shape, workers = groups[0]
        nodes = self._nodes.get(self._class_of[shape], [])
        if len(groups) > 1 or len(nodes) < workers:
            return None
        by_domain: dict[int, list[int]] = {0: nodes} if not level else {}
        for node in nodes if level else ():
            by_domain.setdefault(self._packing.problem.cluster.domain_lists[level][node], []).append(node)
        for inside in sorted([each for each in by_domain.values() if len(each) >= workers], key=len):
            self._picked = []
            if hosts := self._packing.gather(layout, inside, self._pick):
                return hosts
        return None

    def take(self, layout: int, hosts: Hosts) -> None:
        nodes = self._nodes[self._class_of[self._layouts.all[layout].groups[0].shape]]
        for node in hosts:
            nodes.remove(node)

    def _pick(self, nodes: Sequence[int] | None, shape: int, avoid: Container[int]) -> int | None:
        planned, picked = self._nodes[self._class_of[shape]], self._picked
        for node in nodes or ():
            is_left = node not in picked or picked.count(node) < planned.count(node)
            if is_left and self._packing.fullest_of([node], shape, avoid) is not None:
                picked.append(node)
                return node
        return None
