"""What each option takes from tenants' limits. Jobs under the same limits have the same *payer*."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints, numbered
from rubick_opt.problem.accounts import accounts_by_job, round_accounts
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.quotas import Account
from rubick_opt.solver.presolve.cluster import DEVICE, Cluster
from rubick_opt.solver.presolve.layouts import Layouts

Bill = tuple[tuple[int, float], ...]  # accounts, and what is taken from each


@dataclass(frozen=True)
class Payers:
    accounts: Sequence[Account]  # only those that could bind
    limit: Sequence[float]
    chains: Sequence[tuple[int, ...]]  # per payer: its accounts
    of_job: Ints

    def jobs_under(self, account: int) -> list[int]:
        return np.flatnonzero(np.array([account in chain for chain in self.chains])[self.of_job]).tolist()

    @cached_property
    def stated_limit(self) -> list[float]:
        """Per account: its limit if a tenant states it. The others change from round to round, and rule no plan out."""
        return [limit if each.jobs is None else math.inf for each, limit in zip(self.accounts, self.limit)]

    @property
    def typed(self) -> Flags:
        """Per payer: whether any of its limits is for one GPU type."""
        return np.array([any(self.accounts[each].gpu_type for each in chain) for chain in self.chains])


def find_payers(instance: Instance, cluster: Cluster, caps: Sequence[Account]) -> Payers:
    """`caps` are limits beside the instance's own."""
    gpus = cluster.capacity[:, 0].sum()
    # A limit per type stays even if it cannot bind, because it also keeps groups to one type.
    accounts = [
        each
        for each in (*round_accounts(instance), *caps)
        if each.gpu_type or each.rule == "max_jobs" or each.limit < gpus
    ]
    chains, of_job = numbered(accounts_by_job(instance, accounts))
    limit = [each.limit * DEVICE if cluster.share_resource else math.floor(each.limit * DEVICE) for each in accounts]
    return Payers(accounts, limit, chains, of_job)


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
            sizes, self.signature = np.unique(np.where(layouts.workers, layouts.gpus, -1), return_inverse=True)
            self._signatures = [((None, gpus),) if gpus >= 0 else () for gpus in sizes.tolist()]
        self.width = len(self._signatures)

    def __missing__(self, key: int) -> Bill:
        payer, signature = divmod(key, self.width)
        held, accounts = self._signatures[signature], self.payers.accounts
        amounts = [(i, _charge(accounts[i], held)) for i in self.payers.chains[payer]]
        self[key] = bill = tuple([(account, amount) for account, amount in amounts if amount])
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


def _charge(account: Account, held: Sequence[tuple[str | None, float]]) -> float:
    """`held` has a GPU type and GPUs for each group of workers, and is empty for a job that waits."""
    if account.rule == "max_jobs":
        return float(bool(held))
    return sum([gpus for gpu_type, gpus in held if account.gpu_type in (None, gpu_type)])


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
