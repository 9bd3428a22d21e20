"""What the empty cluster can give each plan, going by GPUs alone. The solver has the last word on what fits."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rubick_opt.problem.instance import Instance, Plan


class Supply:
    """A plan is judged by its first group of workers."""

    def __init__(self, instance: Instance, plans: Sequence[Plan], plan_gpus: NDArray[np.float64]) -> None:
        self._plans, self._plan_gpus, self._levels = plans, plan_gpus, ("cluster", *instance.topology[::-1])
        self._nodes = Counter([(n.gpu_type, n.resources.get("gpu", 0.0), instance.path_of(n)) for n in instance.nodes])
        # Per type and level: how many nodes have each number of GPUs in each domain.
        self._by_type: dict[str | None, list[Counter[tuple[float, tuple[str, ...]]]]] = {}
        for (name, gpus, path), nodes in self._nodes.items():
            for depth, counts in enumerate(self._by_type.setdefault(name, [Counter() for _ in self._levels])):
                counts[gpus, path[:depth]] += nodes
        self._asks = [(p.workers[0].gpu_type, p.span, p.workers[0].resources.get("gpu", 0.0)) for p in plans]
        self.gpus: float = sum([gpus * nodes for (_, gpus, _), nodes in self._nodes.items()])
        room = {each: self._most_workers(*each) for each in set(self._asks)}
        workers = np.array([plan.workers[0].count for plan in plans])
        self.fits = (workers <= np.array(list(map(room.__getitem__, self._asks)))) & (plan_gpus <= self.gpus)

    def in_best_gpus(self, menu_start: NDArray[np.intp], jobs: NDArray[np.intp]) -> tuple[NDArray[np.float64], float]:
        """Each plan's GPUs, and the cluster's, with a slow type counted for less. `jobs` says how many have each menu.

        A type counts for the share of their best speed per GPU that it gives the jobs which have a choice, on average.
        """
        gpus, kinds = self._plan_gpus, {each: i for i, each in enumerate(dict.fromkeys([a[0] for a in self._asks]))}
        if len(kinds) == 1:
            return gpus, self.gpus
        kind = np.array([kinds[types] for types, _, _ in self._asks])
        speed = np.array([plan.throughput for plan in self._plans]) * self.fits / np.where(gpus > 0, gpus, np.inf)
        best = np.zeros((len(jobs), len(kinds)))
        np.maximum.at(best, (np.arange(len(jobs)).repeat(np.diff(menu_start)), kind), speed)
        choosers = jobs * (np.count_nonzero(best, axis=1) > 1)
        votes = choosers @ (best > 0)
        shares = choosers @ (best / np.maximum(best.max(axis=1, keepdims=True), 1e-300))
        worth = np.divide(shares, votes, out=np.ones(len(kinds)), where=votes > 0)
        by_type = dict(zip(kinds, worth.tolist()))
        total = sum([by_type.get(name, 1.0) * each * nodes for (name, each, _), nodes in self._nodes.items()])
        return gpus * worth[kind], total

    def _most_workers(self, types: Sequence[str] | None, span: str, size: float) -> float:
        """That one domain of this level holds on these types."""
        names = self._by_type if types is None else [types] if isinstance(types, str) else types
        depth, domains = self._levels.index(span) if span != "node" else 0, defaultdict[object, float](float)
        for name in set(names):
            for (gpus, path), nodes in self._by_type[name][depth].items() if name in self._by_type else ():
                workers = (gpus + 1e-9) // size if size else math.inf
                if span == "node":
                    domains[gpus] = workers
                else:
                    domains[path] += workers * nodes
        return max(domains.values(), default=0.0)
