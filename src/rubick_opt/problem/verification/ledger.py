"""The sums that a decision takes from nodes, devices and tenants, and their limits."""

from collections import defaultdict
from typing import NamedTuple

from rubick_opt.problem.decision import Assignment
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.instance import Instance, Job, Plan
from rubick_opt.problem.quotas import Account, lineages, list_accounts

SLACK = 1 + 1e-9  # lets three times 0.1 fit in 0.3

Holding = tuple[str | None, str | None]  # a tenant and a GPU type


class Placed(NamedTuple):
    entry: Assignment
    job: Job
    plan: Plan


class Ledger:
    def __init__(self, instance: Instance) -> None:
        self.instance, self.lineage = instance, lineages(instance)
        self.names_devices = any([job.running and job.running.devices is not None for job in instance.jobs])
        self.nodes = {node.name: node for node in instance.nodes}
        self.used: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))  # resource, node
        self.on_device: defaultdict[tuple[str, int], float] = defaultdict(float)
        self.held: defaultdict[Holding, float] = defaultdict(float)
        self.accounts, own = list_accounts(instance), defaultdict(list)
        for account in self.accounts:
            own[account.tenant].append(account)
        self._accounts = {name: [each for up in line for each in own[up]] for name, line in self.lineage.items()}
        self.limited_by_type = {
            name for name, listed in self._accounts.items() if any(each.gpu_type for each in listed)
        }

    def accounts_of(self, holding: Holding) -> list[Account]:
        return [each for each in self._accounts[holding[0]] if each.gpu_type in (None, holding[1])]

    def check_nodes(self) -> None:
        available = {name: node.available for name, node in self.nodes.items()}
        for resource, amounts in self.used.items():
            for name, amount in amounts.items():
                if amount > (capacity := available[name].get(resource, 0)) * SLACK:
                    raise InvalidDecisionError(f"node {name!r} holds {amount!r} {resource}, but has {capacity!r}")
        devices = {name: self.nodes[name].devices for name in {name for name, _ in self.on_device}}
        for (name, index), load in self.on_device.items():
            if index not in devices[name]:
                raise InvalidDecisionError(f"node {name!r} has no device {index} to give")
            if load > SLACK:
                raise InvalidDecisionError(f"device {index} of node {name!r} is loaded {load!r} times over")

    def check_tenants(self) -> None:
        for account, gpus in self.totals().items():
            if gpus > account.limit * SLACK:
                kind = f"{account.gpu_type} GPUs" if account.gpu_type else "GPUs"
                raise InvalidDecisionError(f"tenant {account.tenant!r} holds {gpus:g} {kind}, above {account.limit:g}")

    def totals(self) -> defaultdict[Account, float]:
        totals: defaultdict[Account, float] = defaultdict(float)
        for holding, gpus in self.held.items():
            for account in self.accounts_of(holding):
                totals[account] += gpus
        return totals
