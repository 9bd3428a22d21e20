"""What each option takes from tenants' limits. Jobs under the same limits have the same *payer*."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints, numbered
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.quotas import Account, lineages, list_accounts
from rubick_opt.solver.cluster import DEVICE, Cluster
from rubick_opt.solver.layouts import Layouts

Bill = tuple[tuple[int, float], ...]  # accounts and GPUs


@dataclass(frozen=True)
class Payers:
    accounts: Sequence[Account]  # only those that could bind
    limit: Sequence[float]
    chains: Sequence[tuple[int, ...]]  # per payer: its accounts
    of_job: Ints

    @property
    def typed(self) -> Flags:
        """Per payer: whether any of its limits is for one GPU type."""
        return np.array([any(self.accounts[each].gpu_type for each in chain) for chain in self.chains])


def find_payers(instance: Instance, cluster: Cluster) -> Payers:
    gpus = Counter[str | None]()
    for name, count in zip(cluster.types, np.bincount(cluster.type, cluster.capacity[:, 0]).astype(int).tolist()):
        gpus.update({each: count for each in {name, None}})
    # A limit per type stays even if it cannot bind, because it also keeps groups to one type.
    accounts = [each for each in list_accounts(instance) if each.gpu_type or each.limit < gpus[None]]
    own: dict[str, list[int]] = {}
    for i, account in enumerate(accounts):
        own.setdefault(account.tenant, []).append(i)
    lineage = lineages(instance)
    chains, positions = numbered(tuple(i for tenant in line for i in own.get(tenant, ())) for line in lineage.values())
    payer = dict(zip(lineage, positions.tolist()))
    limit = [each.limit * DEVICE if cluster.share_resource else math.floor(each.limit * DEVICE) for each in accounts]
    return Payers(accounts, limit, chains, np.array([payer[job.tenant] for job in instance.jobs], dtype=np.intp))


class Bills(dict[int, Bill]):
    """Bills by key, worked out on demand. A key is `payer * width + signature[layout]`."""

    def __init__(self, payers: Payers, layouts: Layouts, cluster: Cluster) -> None:
        self.payers = payers
        if payers.typed.any():
            shapes = layouts.shapes
            names = [cluster.types[types[0]] if types else None for types in shapes.pool_types]
            held = [(names[pool], gpus) for pool, gpus in zip(shapes.pool, shapes.size.tolist())]
            self._signatures, self.signature = numbered(
                tuple([(held[shape][0], held[shape][1] * workers) for shape, workers in each.groups])
                for each in layouts.all
            )
        else:
            sizes, self.signature = np.unique(layouts.gpus, return_inverse=True)
            self._signatures = [((None, gpus),) for gpus in sizes.tolist()]
        self.width = len(self._signatures)

    def __missing__(self, key: int) -> Bill:
        payer, signature = divmod(key, self.width)
        amounts = (
            (
                i,
                sum(
                    gpus
                    for name, gpus in self._signatures[signature]
                    if self.payers.accounts[i].gpu_type in (None, name)
                ),
            )
            for i in self.payers.chains[payer]
        )
        self[key] = bill = tuple([(account, gpus) for account, gpus in amounts if gpus])
        return bill

    def tabulate(self, keys: Ints) -> "BillTable":
        present = np.zeros(len(self.payers.chains) * self.width, dtype=np.intp)
        present[keys] = 1
        used = np.flatnonzero(present)
        present[used] = np.arange(len(used))
        bills = [self[key] for key in used.tolist()]
        account, gpus = np.array([item for bill in bills for item in bill], dtype=float).reshape(-1, 2).T
        lengths = list(map(len, bills))
        return BillTable(
            present[keys],
            np.cumsum([0, *lengths]),
            np.arange(len(bills)).repeat(lengths),
            account.astype(np.intp),
            gpus,
        )


@dataclass(frozen=True)
class BillTable:
    """The distinct bills as a sparse table, with an item per bill and account."""

    of_option: Ints
    start: Ints  # per bill, and one past the end
    bill: Ints  # per item, like the rest
    account: Ints
    gpus: Floats

    def affordable(self, limit: Sequence[float]) -> Flags:
        """Per bill."""
        return np.bincount(self.bill, self.gpus > np.array(limit)[self.account], len(self.start) - 1) == 0
