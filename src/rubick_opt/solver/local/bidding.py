"""Every offer at given prices. Any prices prove a bound, so stale ones only loosen it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints, numbered
from rubick_opt.objectives.catalogue import Appraisal
from rubick_opt.problem.decision import Price
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.quotas import Account, lineages
from rubick_opt.solver.admission.holds import overdue_jobs, running_holds
from rubick_opt.solver.local.census import SLACK, Census


@dataclass(frozen=True)
class Bids:
    reduced: Floats  # per offer: its value less its price, or -inf if it would miss what its job is owed
    must_run: Flags  # per job
    guarantee: Floats
    charged: Flags  # job by account
    bound: float  # on the decisions that give every job what it is owed


def bid(appraisal: Appraisal, census: Census, accounts: Sequence[Account], prices: Sequence[Price]) -> Bids:
    offers, instance = appraisal.offers, appraisal.offers.instance
    by_type = _by_type(instance, census, prices)
    shape_price = np.where(census.accepts, census.need @ by_type.T, np.inf).min(axis=1)
    reduced = appraisal.values - offers.needs.total(shape_price)[offers.plan]
    rent = float((census.capacity * by_type[census.node_type]).sum())

    tenants, job_tenant = numbered([job.tenant for job in instance.jobs])
    lineage, asked = lineages(instance), {each.tenant: each.price for each in prices if each.tenant}
    charged = np.array([[each.tenant in lineage[name] for each in accounts] for name in tenants], dtype=bool)
    account_price = np.array([asked.get(each.tenant or "", 0.0) for each in accounts])
    if account_price.any():
        reduced -= offers.spread((charged @ account_price)[job_tenant]) * offers.gpus
        rent += float(account_price @ [each.limit for each in accounts])

    must_run, guarantee, fixed = _claims(appraisal)
    if guarantee.any():
        reduced[offers.throughput < offers.spread(guarantee)] = -np.inf
    holds = running_holds(appraisal)
    must_run |= holds.stays | (holds.least_gpus >= 0)
    if (holds.least_gpus > 0).any():
        reduced[offers.gpus < offers.spread(holds.least_gpus)] = -np.inf
    if len(fixed := np.union1d(fixed, np.flatnonzero(holds.stays))):
        is_fixed = np.zeros(len(guarantee), dtype=bool)
        is_fixed[fixed] = True
        reduced[offers.spread(is_fixed) & ~offers.kept] = -np.inf
    surplus = np.maximum(offers.best(reduced), np.where(must_run, -np.inf, 0))
    return Bids(reduced, must_run, guarantee, charged[job_tenant], float(surplus.sum() + rent * SLACK))


def _by_type(instance: Instance, census: Census, prices: Sequence[Price]) -> Floats:
    """GPU type by resource. Surcharges on bundles are dropped, and a price for some nodes is spread over their type."""
    by_node = np.zeros(census.capacity.shape)
    for each in prices:
        if not (each.tenant or each.bundle) and each.resource in census.resources:
            applies = np.array([name in (each.gpu_types or ()) for name in census.gpu_types])[census.node_type]
            if each.nodes is not None:
                named = set(each.nodes)
                applies &= [node.name in named for node in instance.nodes]
            by_node[applies, census.resources.index(each.resource)] += each.price
    return np.array([by_node[census.node_type == each].mean(axis=0) for each in range(len(census.gpu_types))])


def _claims(appraisal: Appraisal) -> tuple[Flags, Floats, Ints]:
    """Who must run, how fast, and which jobs may do nothing but stay or wait."""
    offers, instance = appraisal.offers, appraisal.offers.instance
    priority, weighs = offers.per_job("priority"), offers.per_job("weight") > 0
    must_run, guarantee, fixed = priority > priority.min(), np.zeros(len(priority)), []
    must_run |= overdue_jobs(appraisal)
    if appraisal.large is not None and instance.max_reservations:  # one that waits needs admission
        must_run |= appraisal.large
    must_run &= weighs
    special = [
        (i, job)
        for i, job in enumerate(instance.jobs)
        if job.min_throughput or job.guaranteed or job.held or job.disruption != "any" or job.min_run_seconds
    ]
    for i, job in special:
        guarantee[i] = promised = instance.guarantee_of(job) * (job.weight > 0)
        must_run[i] = (must_run[i] or promised or job.protection != "any") and bool(job.running or not job.held)
        if job.held or job.protection == "none":
            fixed.append(i)
    return must_run, guarantee, np.array(fixed, dtype=np.intp)
