"""Dally's view of the cluster: the domains of each level, and placement within one of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rubick_opt.policies.turn import Turn
from rubick_opt.problem.instance import Job, Node, Plan

_ROUNDING = 1 + 1e-9


class Network:
    """Make it once the jobs that must queue again are released. `tier` is 0 for a machine, 1 up to a rack, and 2."""

    def __init__(self, turn: Turn) -> None:
        instance, self._placer = turn.instance, turn.placer
        self._levels = instance.spans
        rack = self._levels.index("rack") if "rack" in self._levels else len(instance.topology)
        self.tier = {level: (i > 0) + (i > rack) for i, level in enumerate(self._levels)}
        self._domains = {level: defaultdict[tuple[str, ...], list[Node]](list) for level in self._levels}
        for node in instance.nodes:
            path = (*instance.path_of(node), node.name)
            for depth, level in enumerate(reversed(self._levels)):
                self._domains[level][path[:depth]].append(node)
        self._names = {
            level: [[node.name for node in nodes] for nodes in domains.values()]
            for level, domains in self._domains.items()
        }
        self._possible: dict[tuple[str, str], bool] = {}
        self._free = self._placer.free()

    def has_free(self, gpus: float) -> bool:
        return sum(self._free.values()) * _ROUNDING >= gpus

    def levels_for(self, plans: Sequence[Plan]) -> list[str]:
        """Those within which the job could run on the empty cluster, the narrowest first."""
        return [level for level in self._levels if any(self._is_possible(plan, level) for plan in plans)]

    def seat(self, job: Job, plans: Sequence[Plan], level: str) -> bool:
        """Within one domain of the level: where the job ran if it can, and otherwise in the tightest."""
        free, gpus, home = self._free, plans[0].gpus, set(job.running.nodes if job.running else ())
        rooms = [(sum([free[name] for name in names]), names) for names in self._names[level]]
        roomy = [(home.isdisjoint(names), room, names) for room, names in rooms if room * _ROUNDING >= gpus]
        roomy.sort(key=lambda each: each[:2])
        for plan in (plan for plan in plans if self._is_possible(plan, level)):
            if any(self._placer.place(job, plan, nodes=sorted(names, key=free.__getitem__)) for *_, names in roomy):
                self._free = self._placer.free()
                return True
        return False

    def _is_possible(self, plan: Plan, level: str) -> bool:
        span = "node" if plan.worker_count == 1 else plan.span
        if self._levels.index(span) <= self._levels.index(level):
            return span == level
        key = repr((plan.workers, plan.distinct_nodes)), level
        if key not in self._possible:
            self._possible[key] = any(_could_hold(nodes, plan) for nodes in self._domains[level].values())
        return self._possible[key]


def _could_hold(nodes: Sequence[Node], plan: Plan) -> bool:
    """Resource by resource: each group has room on the GPU types that it accepts, and all groups together on all."""
    total = Counter[str]()
    for group in plan.workers:
        accepted = [node.available for node in nodes if not group.gpu_types or node.gpu_type in group.gpu_types]
        for name, amount in group.resources.items():
            total.update({name: group.count * amount})
            if amount and sum([room.get(name, 0) * _ROUNDING // amount for room in accepted]) < group.count:
                return False
    return len(nodes) >= plan.worker_count * plan.distinct_nodes and all(
        amount <= sum([node.available.get(name, 0) for node in nodes]) * _ROUNDING for name, amount in total.items()
    )
