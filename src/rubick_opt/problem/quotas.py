"""What tenants may hold, and which jobs their quotas cover."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
    shared: dict[tuple[str, float, str | None, str | None], list[Charge]] = {}

    def charges_of(job: Job) -> list[Charge]:
        if job.profile is None:
            return _charges(instance, job)
        running = job.running.plan if job.running and job.protection == "none" else None
        key = job.profile, instance.guarantee_of(job), running, job.requested_plan
        if key not in shared:
            shared[key] = _charges(instance, job)
        return shared[key]

    def turn(index: int) -> tuple[bool, bool, int, bool, float, str]:
        job = jobs[index]
        plain = not (job.guaranteed or job.min_throughput)
        return job.protection == "any", plain, -job.priority, job.running is None, -job.age_seconds, job.name

    distances = [BORROWER] * len(jobs)
    pending = sorted((i for i, job in enumerate(jobs) if job.tenant and (job.running or not job.held)), key=turn)
    for distance in range(max(map(len, lineage.values()))):
        for index in pending:
            payers = lineage[jobs[index].tenant][distance:]
            if payers and quotas[payers[0]] and _pay(charges_of(jobs[index]), [left[p] for p in payers if quotas[p]]):
                distances[index] = distance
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


def _charges(instance: Instance, job: Job) -> list[Charge]:
    """What the job could be charged, the least first: a plan's GPUs for each choice of GPU type."""
    plans: Sequence[Plan] = instance.plans_of(job)
    requested = next((plan.gpus for plan in plans if plan.name == job.requested_plan), math.inf)
    if job.running and job.protection == "none":
        plans = [plan for plan in plans if plan.name == job.running.plan] or plans
    promise = instance.guarantee_of(job)
    plans = [plan for plan in plans if plan.throughput >= promise and plan.gpus <= requested] or plans
    least: dict[tuple[str | None, ...], Charge] = {}
    for plan in sorted(plans, key=lambda plan: (plan.gpus, -plan.throughput, plan.name)):
        groups = [(group.gpu_types or (None,), group.count * group.resources.get("gpu", 0)) for group in plan.workers]
        for pick in range(max(len(types) for types, _ in groups)):
            charge = [(types[min(pick, len(types) - 1)], gpus) for types, gpus in groups if gpus]
            least.setdefault(tuple([name for name, _ in charge]), charge)
    return list(least.values())


def _pay(charges: Sequence[Charge], purses: Sequence[dict[str | None, float]]) -> bool:
    """Take the first charge that every purse can pay. Workers of any type pay from the fullest part of a purse."""
    for charge in charges:
        after = [purse.copy() for purse in purses]
        for purse in after:
            for name, gpus in charge:
                part = (
                    max(purse, key=purse.__getitem__) if name is None else name if purse.get(name, 0) >= gpus else None
                )
                purse[part] = purse.get(part, 0) - gpus
            if min(purse.values()) < -1e-9:
                break
        else:
            for purse, paid in zip(purses, after):
                purse.update(paid)
            return True
    return False
