"""A quick look for nodes on which one plan would fit. It places nothing: the round does that."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rubick_opt.problem.instance import Instance, Job, Node, Plan, WorkerGroup
from rubick_opt.problem.limit_usage import Domain, LimitUsage, total_of, unlisted_resources
from rubick_opt.problem.quotas import lineages, list_accounts
from rubick_opt.scheduling.state import Entry, SchedulerStep, Seat, State

_Amounts = dict[str, dict[str, float]]  # by node and resource
_ROUNDING = 1e-9


class Room:
    """What is left beside the jobs that stay, where they are or are about to start."""

    def __init__(self, state: State, stays: Callable[[Entry], bool]) -> None:
        cluster = state.limited_cluster()
        ample = dict.fromkeys(unlisted_resources(cluster.nodes, cluster.limits), math.inf)
        self.on_node: _Amounts = {node.name: {**node.available, **ample} for node in cluster.nodes}
        self.usage, charges = LimitUsage(cluster), []
        self._cluster, self._places = cluster, list[tuple[Job, SchedulerStep | Seat]]()
        for entry in filter(stays, state.entries.values()):
            place: SchedulerStep | Seat | None = entry.seat if entry.start is None else state.steps[entry.start]
            if place:
                self._take(place.plan, place.nodes)
                self._places.append((entry.job, place))
                charges.append(self.usage.charges(entry.job.name, place.plan.workers, place.nodes))
        self._held = total_of(charges)

    def limits_admit(self, job: str, group: WorkerGroup, node: Node) -> bool:
        """Whether they have room for one worker there."""
        charges = self.usage.charges(job, [group], [node.name])
        return not any([self.usage.is_exceeded(each, self._held[each] + more) for each, more in charges.items()])

    def tenant_admits(self, job: Job, plan: Plan) -> bool:
        """Whether its tenant's limits have room for the plan. One by type binds only workers that need it."""
        lineage, gpu_type = lineages(self._cluster), {node.name: node.gpu_type for node in self._cluster.nodes}
        for account in list_accounts(self._cluster):
            if account.tenant not in lineage[job.tenant]:
                continue
            places = [place for other, place in self._places if account.tenant in lineage[other.tenant]]
            held = [
                worker.resources.get("gpu", 0.0)
                for place in places
                for node, worker in zip(place.nodes, place.plan.each_worker)
                if account.gpu_type in (None, gpu_type.get(node))
            ]
            asked = [
                group.count * group.resources.get("gpu", 0.0)
                for group in plan.workers
                if account.gpu_type is None or {*(group.gpu_types or gpu_type.values())} == {account.gpu_type}
            ]
            if (len(places) + 1 if account.rule == "max_jobs" else sum(held + asked)) > account.limit + _ROUNDING:
                return False
        return True

    def _take(self, plan: Plan, nodes: Sequence[str]) -> None:
        for node, worker in zip(nodes, plan.each_worker):
            for resource, amount in worker.resources.items() if node in self.on_node else ():
                self.on_node[node][resource] = self.on_node[node].get(resource, 0.0) - amount


def first_fits(cluster: Instance, job: str, plan: Plan, nodes: Sequence[Node], room: Room) -> Iterator[set[str]]:
    """For each domain of the plan's span that holds it, the nodes that it takes if they are filled in order."""
    for domain in _by_domain(cluster, nodes, plan.span):
        if (taken := _first_fit(cluster, job, plan, domain, room)) is not None:
            yield taken


def _by_domain(cluster: Instance, nodes: Sequence[Node], level: str) -> Iterable[Sequence[Node]]:
    if level == "cluster":
        return [nodes]
    domains = defaultdict[Domain, list[Node]](list)
    for node in nodes:
        domains[cluster.domain_of(node, level)].append(node)
    return domains.values()


def _first_fit(cluster: Instance, job: str, plan: Plan, nodes: Sequence[Node], room: Room) -> set[str] | None:
    left: _Amounts = {}  # of the nodes that it has taken

    def fill(group: WorkerGroup, workers: int, hosts: Sequence[Node]) -> dict[str, int]:
        """How many of these workers each node would take."""
        needs = {resource: amount for resource, amount in group.resources.items() if amount}
        counts, gpu_types = {}, group.gpu_types
        for node in hosts:
            if (gpu_types and node.gpu_type not in gpu_types) or (plan.distinct_nodes and node.name in left):
                continue
            free = left.get(node.name, room.on_node[node.name])
            fitting = [free.get(resource, 0.0) / amount + _ROUNDING for resource, amount in needs.items()]
            count = math.floor(min([1 if plan.distinct_nodes else workers, *fitting]))
            if count > 0 and room.limits_admit(job, group, node):
                counts[node.name] = count
                if not (workers := workers - count):
                    break
        return counts

    for group in plan.workers:
        workers = group.count
        size, level = (group.segment.workers, group.segment.span) if group.segment else (1, "cluster")
        for hosts in _by_domain(cluster, nodes, level):
            counts = fill(group, workers, hosts)
            placed = sum(counts.values())
            if placed % size:
                placed -= placed % size
                counts = fill(group, placed, hosts) if placed else {}
            for name, count in counts.items():
                free = left.get(name, room.on_node[name])
                left[name] = {each: amount - count * group.resources.get(each, 0.0) for each, amount in free.items()}
            if not (workers := workers - placed):
                break
        if workers:
            return None
    return set(left)
