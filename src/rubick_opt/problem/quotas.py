"""What tenants may hold, and which jobs their quotas cover."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from rubick_opt.problem.instance import Instance, Job, Plan, Tenant

BORROWER = 1000  # the distance of a job that no quota covers

Charge = Sequence[tuple[str | None, float]]  # GPUs by type


class Account(NamedTuple):
    """A hard limit on the GPUs, of one type or of any, that a tenant and those below it hold."""

    tenant: str
    gpu_type: str | None
    limit: float


def lineages(instance: Instance) -> dict[str | None, tuple[str, ...]]:
    """Each tenant, then its parent, and so on up."""
    parents = {tenant.name: tenant.parent for tenant in instance.tenants}

    def lineage(name: str | None) -> tuple[str, ...]:
        return () if name is None else (name, *lineage(parents[name]))

    return {name: lineage(name) for name in (None, *parents)}


def list_accounts(instance: Instance) -> list[Account]:
    quotas, accounts = _quotas(instance), []
    gpu_types = sorted({node.gpu_type for node in instance.nodes if node.gpu_type})
    for tenant in instance.tenants:
        most, quota, extra = tenant.max_gpus, quotas[tenant.name], tenant.borrowing_limit
        if isinstance(extra, Mapping) or (extra is not None and quota and None not in quota):
            by_type = extra if isinstance(extra, Mapping) else dict.fromkeys(gpu_types, extra)
            accounts += [Account(tenant.name, name, quota.get(name, 0) + more) for name, more in by_type.items()]
        elif extra is not None:
            most = min(sum(quota.values()) + extra, math.inf if most is None else most)
        if most is not None:
            accounts.append(Account(tenant.name, None, most))
    return accounts


def coverage(instance: Instance) -> list[int] | None:
    """Per job, how far up the tenants one must go for a quota that covers it: 0 for its own tenant's, or BORROWER.

    Each job is charged at minRes, the fewest GPUs that meet its guarantee, since anything more can be taken back.
    Protected jobs are charged first, then guaranteed ones, then by priority, running before waiting, and by age.
    None if no tenant has a quota.
    """
    quotas = _quotas(instance)
    if not any(quotas.values()):
        return None
    jobs, lineage = instance.jobs, lineages(instance)
    left = {name: dict(quota) for name, quota in quotas.items()}
    profiles = {name: _price_list(plans) for name, plans in instance.profiles.items()}

    def charges_of(job: Job) -> Iterator[Charge]:
        return _charges(
            job,
            instance.guarantee_of(job),
            profiles[job.profile] if job.profile else _price_list(instance.plans_of(job)),
        )

    def turn(index: int) -> tuple[bool, bool, int, bool, float, str]:
        job = jobs[index]
        plain = not (job.guaranteed or job.min_throughput)
        return job.protection == "any", plain, -job.priority, job.running is None, -job.age_seconds, job.name

    distances = [BORROWER] * len(jobs)
    pending = sorted((i for i, job in enumerate(jobs) if job.tenant and (job.running or not job.held)), key=turn)
    for distance in range(max(map(len, lineage.values()))):
        payers = {name: line[distance:] for name, line in lineage.items()}
        purses = {
            name: [left[p] for p in line if quotas[p]] if line and quotas[line[0]] else []
            for name, line in payers.items()
        }
        refused = set()
        for index in pending:
            job = jobs[index]
            # Purses only empty, so a job like one that could not pay cannot either.
            kind = (job.tenant, job.profile or index, job.requested_plan, job.guaranteed, job.min_throughput)
            if purses[job.tenant] and kind not in refused:
                if _pay(charges_of(job), purses[job.tenant]):
                    distances[index] = distance
                elif job.protection != "none":
                    refused.add(kind)
        pending = [index for index in pending if distances[index] == BORROWER]
    return distances


def guarantees_in_force(instance: Instance, distances: Sequence[int] | None) -> list[float]:
    """Per job, its promised throughput. Under a tenant with a quota, a promise holds only within that quota."""
    promised = [instance.guarantee_of(job) if job.guaranteed else job.min_throughput or 0.0 for job in instance.jobs]
    if distances is None:
        return promised
    quotas = _quotas(instance)
    own = {
        name: next((d for d, each in enumerate(line) if quotas[each]), BORROWER)
        for name, line in lineages(instance).items()
    }
    return [speed * (distance <= own[job.tenant]) for job, speed, distance in zip(instance.jobs, promised, distances)]


def _quotas(instance: Instance) -> dict[str, dict[str | None, float]]:
    """By GPU type, with None for any. A tenant that states no quota has the sum of its children's."""
    children = defaultdict(list)
    for tenant in instance.tenants:
        children[tenant.parent].append(tenant)
    quotas: dict[str, dict[str | None, float]] = {}

    def visit(tenant: Tenant) -> None:
        total: defaultdict[str | None, float] = defaultdict(float)
        for child in children[tenant.name]:
            visit(child)
            for name, gpus in quotas[child.name].items():
                total[name] += gpus
        if isinstance(tenant.quota, Mapping):
            quotas[tenant.name] = {name: gpus for name, gpus in tenant.quota.items()}
        else:
            quotas[tenant.name] = dict(total) if tenant.quota is None else {None: tenant.quota}

    for root in children[None]:
        visit(root)
    return quotas


def _price_list(plans: Sequence[Plan]) -> list[tuple[float, Plan]]:
    return sorted([(plan.gpus, plan) for plan in plans], key=lambda each: (each[0], -each[1].throughput, each[1].name))


def _charges(job: Job, promise: float, plans: Sequence[tuple[float, Plan]]) -> Iterator[Charge]:
    """What the job could be charged, the least first: a plan's GPUs for each choice of GPU type."""
    if job.running and job.protection == "none":
        plans = [each for each in plans if each[1].name == job.running.plan] or plans
    if promise or job.requested_plan:
        requested = next((gpus for gpus, plan in plans if plan.name == job.requested_plan), math.inf)
        plans = [(gpus, plan) for gpus, plan in plans if plan.throughput >= promise and gpus <= requested] or plans
    seen = set()
    for _, plan in plans:
        kind = tuple([group.gpu_type for group in plan.workers])
        if kind not in seen:  # a larger plan on the same types is never the one that can be paid
            seen.add(kind)
            groups = [
                (group.gpu_types or (None,), group.count * group.resources.get("gpu", 0)) for group in plan.workers
            ]
            for pick in range(max([len(types) for types, _ in groups])):
                yield [(types[min(pick, len(types) - 1)], gpus) for types, gpus in groups if gpus]


def _pay(charges: Iterable[Charge], purses: Sequence[dict[str | None, float]]) -> bool:
    """Take the first charge that every purse can pay."""
    for charge in charges:
        paid = []
        for purse, (name, gpus) in product(purses, charge):
            # Workers of any type pay from the fullest part of a purse, and a quota of any type pays for any worker.
            part = max(purse, key=purse.__getitem__) if name is None else name if purse.get(name, 0) >= gpus else None
            if purse.get(part, 0) < gpus - 1e-9:
                break
            purse[part] = purse.get(part, 0) - gpus
            paid.append((purse, part, gpus))
        else:
            return True
        for purse, part, gpus in paid:
            purse[part] += gpus
    return False
