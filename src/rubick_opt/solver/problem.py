"""An instance compiled for search: every job picks one *option*, which is a layout and its worth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Ints, Offers, ranges
from rubick_opt.solver.cluster import Cluster, compile_cluster, unique_rows
from rubick_opt.solver.layouts import IDLE, Layout, Layouts, compile_layouts

Hosts = tuple[int, ...]  # a node per worker of a layout, groups in order


@dataclass(frozen=True)
class Problem:
    """Jobs that nothing tells apart form a *cohort* and share their options. A running job is a cohort of its own.

    A cohort's options are contiguous. The first is to wait, and the last, if its job can be kept, is to stay.
    """

    cluster: Cluster
    layouts: Layouts
    limit: Sequence[float]  # GPUs per tenant; tenant 0 stands for all that no limit can bind
    tenant_names: Sequence[str | None]
    plan_layout: Ints
    # Per job
    cohort: Ints
    tenant: Ints
    home: Sequence[Hosts | None]  # where it can be kept
    home_node: Ints  # the first of those nodes, or -1
    stay: Ints  # its option to stay, or else to wait
    restart: Ints  # its option to start that same plan anew, or else to wait
    # Per cohort
    size: Ints
    start: Ints  # and one past the end
    member: Ints  # its first job
    # Per option
    owner: Ints  # its cohort
    layout: Ints
    offer: Ints  # -1 for waiting
    kept: Flags
    levels: Sequence[Floats]  # what decisions rank by, in order, each scaled to at most 1; the objective is last
    scale: float  # of the objective

    @property
    def idle(self) -> Ints:
        """The choice in which every job waits. A *choice* is an option per job."""
        return self.start[self.cohort]

    def workers_by_shape(self, choice: Ints) -> Floats:
        layouts = self.layouts
        workers = (
            np.bincount(self.layout[choice], minlength=len(layouts.all))[layouts.group_layout] * layouts.group_workers
        )
        return np.bincount(layouts.group_shape, workers, len(layouts.shapes.need)).astype(float)

    def options_of(self, cohorts: Ints) -> tuple[Ints, Ints]:
        """All options of these cohorts, and for each its cohort's position in the argument."""
        starts = self.start[cohorts]
        lengths = self.start[cohorts + 1] - starts
        return ranges(starts, lengths), np.arange(len(cohorts)).repeat(lengths)


def compile_problem(offers: Offers, values: Floats) -> Problem:
    instance = offers.instance
    cluster = compile_cluster(instance.nodes)
    layouts, plan_layout = compile_layouts(offers.plans, cluster)
    total_gpus = cluster.capacity[:, 0].sum()
    limits = {
        t.name: math.floor(t.max_gpus) for t in instance.tenants if t.max_gpus is not None and t.max_gpus < total_gpus
    }
    tenant_names = [None, *limits]
    limit = [math.inf, *limits.values()]
    number = {name: i for i, name in enumerate(tenant_names)}
    tenant = np.array([number.get(job.tenant, 0) for job in instance.jobs], dtype=np.intp)

    # Arrays per offer or option can be millions long, so they are made sparingly and changed in place.
    usable = layouts.may_fit[plan_layout][offers.plan]
    plan_gpus = layouts.gpus[plan_layout]
    if plan_gpus.max() > min(limit):
        usable &= plan_gpus[offers.plan] <= np.array(limit)[tenant][offers.job]
    stays = np.flatnonzero(offers.kept & usable)
    home = _find_homes(offers, stays, plan_layout[offers.plan[stays]], layouts, cluster)
    home_node = np.array([hosts[0] if hosts else -1 for hosts in home], dtype=np.intp)
    keepable = home_node >= 0
    usable[stays] = keepable[offers.job[stays]]

    guarantee = np.nan_to_num(offers.per_job("min_throughput"))
    guarantee_weight = offers.per_job("weight") * (guarantee > 0)
    cohort, member = _find_cohorts(offers, values, keepable, (tenant, guarantee, guarantee_weight))
    if len(member) < len(cohort):
        usable &= (member[cohort] == np.arange(len(cohort)))[offers.job]

    chosen = np.flatnonzero(usable)
    start = np.append(np.searchsorted(chosen, offers.start[member]), len(chosen)) + np.arange(len(member) + 1)
    owner = np.arange(len(member)).repeat(np.diff(start))
    waits = start[:-1]
    offer = np.insert(chosen, waits - np.arange(len(waits)), -1)
    layout, kept, worth = plan_layout[offers.plan[offer]], offers.kept[offer], values[offer]
    layout[waits], kept[waits], worth[waits] = IDLE, False, 0
    stay = np.where(keepable, start[cohort + 1] - 1, start[cohort])
    restart = stay.copy()
    staying = np.flatnonzero(keepable)
    same_plan = offers.start[staying] + offers.plan[offer[stay[staying]]] - offers.menu_start[offers.menu[staying]]
    restart[staying] = np.searchsorted(chosen, same_plan) + cohort[staying] + 1

    scale = _normalise(worth)
    levels = [worth]
    if guarantee_weight.any():
        weight = guarantee_weight[member]
        _normalise(weight)
        guaranteed = np.flatnonzero(weight)
        options = ranges(start[guaranteed] + 1, np.diff(start)[guaranteed] - 1)
        options = options[offers.throughput[offer[options]] >= guarantee[member[owner[options]]]]
        met, met_now = np.zeros(len(owner)), np.zeros(len(owner))
        met[options] = weight[owner[options]]
        # Among equal weights of guarantees, those that are met now come first.
        met_now[options] = met[stay[member[owner[options]]]]
        levels = [met, met_now, worth]
    return Problem(
        cluster=cluster,
        layouts=layouts,
        limit=limit,
        tenant_names=tenant_names,
        plan_layout=plan_layout,
        cohort=cohort,
        tenant=tenant,
        home=home,
        home_node=home_node,
        stay=stay,
        size=np.bincount(cohort),
        start=start,
        member=member,
        owner=owner,
        layout=layout,
        offer=offer,
        kept=kept,
        restart=restart,
        levels=levels,
        scale=scale,
    )


def _normalise(values: Floats) -> float:
    """Scale in place to at most 1 and round to 36 bits, so that the search takes the same path in any unit."""
    scale = float(values.max(initial=0)) or 1.0
    values /= scale
    bits = values.view(np.int64)
    bits += 0x8000
    bits &= ~0xFFFF
    return scale


def _find_homes(offers: Offers, stays: Ints, layout_of: Ints, layouts: Layouts, cluster: Cluster) -> list[Hosts | None]:
    """Where each job runs now, if that placement is valid with the cluster otherwise empty."""
    instance = offers.instance
    number = {node.name: i for i, node in enumerate(instance.nodes)}
    shapes, guards = layouts.shapes, cluster.guards
    node_type, rack = cluster.type.tolist(), cluster.rack.tolist()

    def is_valid(hosts: Hosts, layout: Layout) -> bool:
        room: dict[int, int] = {}
        workers = iter(hosts)
        for shape, count in layout.groups:
            for _ in range(count):
                node = next(workers)
                left = room[node] = room.get(node, cluster.room[node]) - shapes.packed[shape]
                if left & guards != guards or node_type[node] not in shapes.pool_types[shapes.pool[shape]]:
                    return False
        if layout.distinct and len(room) < len(hosts):
            return False
        return not layout.in_rack or len({rack[node] for node in room}) == 1

    home: list[Hosts | None] = [None] * len(instance.jobs)
    for job, index, layout in zip(offers.job[stays].tolist(), offers.plan[stays].tolist(), layout_of.tolist()):
        running, plan = instance.jobs[job].running, offers.plans[index]
        assert running is not None
        if len(running.nodes) == 1 and (node := number.get(running.nodes[0], -1)) >= 0:
            # Nearly all jobs have one worker, which needs no bookkeeping.
            shape = layouts.all[layout].groups[0].shape
            fits = (cluster.room[node] - shapes.packed[shape]) & guards == guards
            if fits and node_type[node] in shapes.pool_types[shapes.pool[shape]] and plan.worker_count == 1:
                home[job] = (node,)
            continue
        hosts = tuple([number.get(name, -1) for name in running.nodes])
        if -1 in hosts or len(hosts) != plan.worker_count:
            continue
        if plan.span == "node" and len(hosts) > 1:
            if len(set(hosts)) > 1:
                continue
            hosts = hosts[:1]
        if is_valid(hosts, layouts.all[layout]):
            home[job] = hosts
    return home


def _find_cohorts(
    offers: Offers, values: Floats, keepable: Flags, traits: Sequence[Floats | Ints]
) -> tuple[Ints, Ints]:
    """Each job's cohort, and each cohort's first job."""
    jobs = np.arange(len(offers.menu))
    starts, lengths = offers.start[:-1], np.diff(offers.start)
    first, alike = unique_rows(np.column_stack((offers.menu, lengths, values[starts], keepable * (jobs + 1), *traits)))
    leader = first[alike]
    # Only the first value was compared so far.
    followers = np.flatnonzero(leader != jobs)
    own, led = (ranges(starts[who], lengths[followers]) for who in (followers, leader[followers]))
    odd = offers.job[own[values[own] != values[led]]]
    leader[odd] = odd
    member = np.flatnonzero(leader == jobs)
    return np.searchsorted(member, leader), member
