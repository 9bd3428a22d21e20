"""Gangs that mix GPU types, at the pace of the slowest."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from rubick_opt.generating.names import MIXED, strategy_of
from rubick_opt.problem.instance import Plan, WorkerGroup


def with_mixed_gangs(plans: Sequence[Plan]) -> list[Plan]:
    """Add `mixed:NAME` for each gang that also runs on other GPU types, at least as fast. It accepts all of those.

    Plans are the same gang if they have the same span, and group by group the same segments, number of workers and
    GPUs each. If they are named `STRATEGY:GPU_TYPE`, as those of a model are, the strategy must be the same too.
    """
    gangs: defaultdict[Hashable, list[Plan]] = defaultdict(list)
    for plan in plans:
        if _can_mix(plan):
            gangs[_gang(plan)].append(plan)
    result = {plan.name: plan for plan in plans}
    for alike in gangs.values():
        covered: set[str] = set()
        ranked = sorted(alike, key=lambda plan: (-plan.throughput, plan.name))
        for rank, slowest in enumerate(ranked):
            own = slowest.gpu_types
            if not own <= covered and not covered <= own:
                workers = tuple(map(_widened, zip(*[plan.workers for plan in ranked[: rank + 1]])))
                name = MIXED + slowest.name
                result.setdefault(name, replace(slowest, name=name, workers=workers))
            covered |= own
    return list(result.values())


def _can_mix(plan: Plan) -> bool:
    """Its GPU workers may lie on several nodes, and all name the same types."""
    groups, types = [group for group in plan.workers if group.resources.get("gpu")], plan.gpu_types
    is_spread = plan.span != "node" and sum(group.count for group in groups) > 1
    return is_spread and bool(types) and all(set(group.gpu_types) == types for group in groups)


def _gang(plan: Plan) -> Hashable:
    groups = [(group.count, group.segment, group.resources.get("gpu") or group.gpu_types) for group in plan.workers]
    return strategy_of(plan), plan.span, plan.distinct_nodes, *groups


def _widened(groups: Sequence[WorkerGroup]) -> WorkerGroup:
    """One group that stands for them all, and so asks for the most of each resource."""
    names = dict.fromkeys(name for group in groups for name in group.resources)
    resources = {name: max(group.resources.get(name, 0.0) for group in groups) for name in names}
    types = tuple(dict.fromkeys(name for group in groups for name in group.gpu_types))
    return replace(groups[0], resources=resources, gpu_type=types or None)
