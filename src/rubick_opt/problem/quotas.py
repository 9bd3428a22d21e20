"""What tenants own, and what they may hold."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from rubick_opt.problem.instance import Instance, Tenant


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
    quotas, accounts = quotas_of(instance), []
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


def quotas_of(instance: Instance) -> dict[str, dict[str | None, float]]:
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
