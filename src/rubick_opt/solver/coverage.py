"""Which jobs the tenants' quotas cover.

Each job is charged at minRes, the fewest GPUs that meet its guarantee, since anything more can be taken back.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from rubick_opt.arrays import Ints
from rubick_opt.problem.instance import Instance, Job
from rubick_opt.problem.quotas import lineages, quotas_of
from rubick_opt.solver.cluster import Cluster
from rubick_opt.solver.layouts import Layouts
from rubick_opt.solver.variants import Variants

BORROWER = 1000  # the distance of a job that no quota covers

Charge = tuple[int, float]  # a bit for each GPU type that may pay, and the GPUs


class _Purse:
    """A quota. A debt that several types could pay stays open between them, so that it never blocks a choosier job."""

    def __init__(self, quota: Mapping[str | None, float], bit: Mapping[str | None, int]) -> None:
        self._owned = [(-1 if name is None else bit.get(name, 0), gpus) for name, gpus in quota.items()]
        self._debts: dict[int, float] = {}
        self._left: dict[int, float] = {}  # per set of types: its quota, less the debts that only it can pay

    def affords(self, types: int, gpus: float) -> bool:
        if types not in self._left:
            for each in {types, *(types | other for other in self._debts if types & other)} - self._left.keys():
                owed = sum(debt for payers, debt in self._debts.items() if payers & each == payers)
                self._left[each] = sum(amount for mine, amount in self._owned if mine & each) - owed
            self._left.setdefault(-1, sum(amount for mine, amount in self._owned if mine) - sum(self._debts.values()))
        return all([left >= gpus - 1e-9 for each, left in self._left.items() if types & each == types])

    def pay(self, types: int, gpus: float) -> None:
        self._debts[types] = self._debts.get(types, 0) + gpus
        for each in self._left:
            if types & each == types:
                self._left[each] -= gpus


def cover(
    instance: Instance,
    cluster: Cluster,
    layouts: Layouts,
    variants: Variants,
    variant_layout: Ints,
    has_home: Sequence[bool],
) -> tuple[Ints, list[float]]:
    """Per job: how far up its tenants a quota pays for it (0 for its own), and its guarantee if that is in force."""
    jobs, quotas, lineage = instance.jobs, quotas_of(instance), lineages(instance)
    promised = [instance.guarantee_of(job) for job in jobs]
    distances = [BORROWER] * len(jobs)
    if not any(quotas.values()):
        return np.array(distances), promised
    bit = {name: 1 << i for i, name in enumerate(dict.fromkeys(cluster.types))}
    purses = {name: _Purse(quota, bit) for name, quota in quotas.items() if quota}
    charges = _Charges(bit, cluster, layouts, variants, variant_layout)

    def turn(index: int) -> tuple[bool, bool, int, bool, float, str]:
        job = jobs[index]
        return job.protection == "any", not promised[index], -job.priority, not job.running, -job.age_seconds, job.name

    pending = sorted((i for i, job in enumerate(jobs) if job.tenant), key=turn)
    for distance in range(max(map(len, lineage.values()))):
        payers = {
            name: [purses[each] for each in line[distance:] if each in purses]
            for name, line in lineage.items()
            if line[distance:] and line[distance] in purses
        }
        for index in pending:
            job = jobs[index]
            for charge in charges.of(index, job, promised[index], has_home[index]) if job.tenant in payers else ():
                if all([purse.affords(*charge) for purse in payers[job.tenant]]):
                    for purse in payers[job.tenant]:
                        purse.pay(*charge)
                    distances[index] = distance
                    break
        pending = [index for index in pending if distances[index] == BORROWER]
    nearest = {
        name: next((d for d, each in enumerate(line) if each in purses), BORROWER) for name, line in lineage.items()
    }
    in_force = [speed * (distance <= nearest[job.tenant]) for job, speed, distance in zip(jobs, promised, distances)]
    return np.array(distances), in_force


class _Charges:
    """What a job could be charged, the least first. Only ways in which it could really run count."""

    def __init__(
        self,
        bit: Mapping[str | None, int],
        cluster: Cluster,
        layouts: Layouts,
        variants: Variants,
        variant_layout: Ints,
    ) -> None:
        shapes = layouts.shapes
        pool_bits = [sum({bit[cluster.types[each]] for each in types}) for types in shapes.pool_types]
        layout_of, gpus, may_fit = variant_layout.tolist(), layouts.gpus.tolist(), layouts.may_fit.tolist()
        self._menus = list(zip(variants.first.tolist(), variants.count.tolist()))
        self._stay, self._plans, self._nodes = variants.stay.tolist(), variants.all, variants.nodes
        self._node_bits = [bit[cluster.types[each]] for each in cluster.type.tolist()]

        @cache
        def to_start(first: int, count: int, promise: float, requested: str | None) -> list[Charge]:
            menu = [(variants.all[i][0], layout_of[i]) for i in range(first, first + count)]
            most = next((gpus[layout] for plan, layout in menu if plan.name == requested), math.inf)
            able = {layout for plan, layout in menu if may_fit[layout] and plan.throughput >= promise}
            by_size: dict[float, int] = {}
            types = 0
            for layout in sorted([each for each in able if gpus[each] <= most] or able, key=gpus.__getitem__):
                wider = types
                for shape, _ in layouts.all[layout].groups:
                    wider |= pool_bits[shapes.pool[shape]] if shapes.size[shape] or not gpus[layout] else 0
                if wider != types:
                    by_size[gpus[layout]] = types = wider
            return [(types, size) for size, types in by_size.items()]

        self._to_start = to_start

    def of(self, index: int, job: Job, promise: float, has_home: bool) -> Iterator[Charge]:
        if not (job.held or (has_home and job.protection == "none")):
            yield from self._to_start(*self._menus[index], promise, job.requested_plan)
        if has_home:
            plan = self._plans[self._stay[index]][0]
            if plan.throughput >= promise or job.protection == "none":
                yield sum({self._node_bits[node] for node in self._nodes[index]}), plan.gpus
