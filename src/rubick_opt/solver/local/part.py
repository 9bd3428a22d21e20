"""The part of an instance that a local round solves: some offers of some jobs, in the room that the rest leave."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rubick_opt.arrays import Flags, Floats, Ints, items_of
from rubick_opt.objectives.catalogue import Appraisal
from rubick_opt.objectives.needs import Needs
from rubick_opt.objectives.offers import Offers, list_offers
from rubick_opt.problem.instance import Tenant
from rubick_opt.problem.records import with_fields
from rubick_opt.solver.local.bidding import Bids
from rubick_opt.solver.local.census import ROUNDING, Census

_MOST_OPEN = 0.1  # of the jobs; with more in doubt, a full round is about as quick
_MARGINAL_JOBS = 40
_MOST_CLEARED = 16  # nodes
_PLANS_PER_JOB = 3
_FILLERS, _FILLER_GPUS = 3, 3


def offers_in_doubt(appraisal: Appraisal, census: Census, bids: Bids) -> Ints | None:
    """The best offers of the jobs that would rather do something else, of those that nearly would, and of a few more
    that could make room for bulky workers. None if they are too many."""
    offers, reduced, stays = appraisal.offers, bids.reduced, appraisal.offers.stays
    running = offers.job[stays]
    waiting = np.where(bids.must_run, -np.inf, 0.0)
    present, other = waiting.copy(), reduced.copy()
    present[running], other[stays] = reduced[stays], -np.inf
    if appraisal.declined is not None:
        other[appraisal.declined] = -np.inf
    rival = offers.best(other)
    rival[running] = np.maximum(rival[running], waiting[running])
    pull = np.subtract(rival, present, out=np.full(len(rival), -np.inf), where=rival > -np.inf)
    keen = np.flatnonzero(pull > 0)
    if len(keen) > _MOST_OPEN * len(pull):
        return None
    jobs = np.argpartition(-pull, len(keen) + _MARGINAL_JOBS)[: len(keen) + _MARGINAL_JOBS]
    wishes = _best_offers(offers, other, keen, 1)
    jobs = np.union1d(jobs[pull[jobs] > -np.inf], _in_the_way(offers.needs, census, pull, offers.plan[wishes]))
    return np.r_[_best_offers(offers, other, jobs, _PLANS_PER_JOB), _fillers(offers, census, bids, other)]


def _fillers(offers: Offers, census: Census, bids: Bids, reduced: Floats) -> Ints:
    """Waiting jobs' best small offers of each size, type and tenant. Without them, leftover room costs a second try."""
    waits = np.ones(len(bids.must_run), dtype=bool)
    waits[offers.job[offers.stays]] = False
    at = np.flatnonzero(offers.spread(waits) & (offers.gpus <= _FILLER_GPUS) & (reduced > -np.inf))
    gpu_type = census.accepts.argmax(axis=1)[offers.needs.first_shape][offers.plan[at]]
    payer = (bids.charged @ np.arange(1, bids.charged.shape[1] + 1))[offers.job[at]]
    kind = (payer * len(census.gpu_types) + gpu_type) * (_FILLER_GPUS + 1) + offers.gpus[at]
    # One sort does for both keys, since what is added to the kind is between 0 and 1.
    order = np.argsort(
        kind + (reduced[at].max(initial=0) - reduced[at]) / (2 * np.abs(reduced[at]).max(initial=0) * 1.01 + 1e-300)
    )
    kind = kind[order]
    return at[order[np.arange(len(at)) - kind.searchsorted(kind) < _FILLERS]]


def _best_offers(offers: Offers, reduced: Floats, jobs: Ints, most: int) -> Ints:
    at, owner = items_of(offers.start, jobs)
    ranked = at[np.lexsort((-reduced[at], owner))]
    best = ranked[np.arange(len(at)) - owner.searchsorted(owner) < most]
    return best[reduced[best] > -np.inf]


def _in_the_way(needs: Needs, census: Census, pull: Floats, plans: Ints) -> Ints:
    """The jobs on the nodes that cost least to clear: for each GPU type, one for each bulky worker that wants it."""
    groups, _ = items_of(needs.group_start, plans)
    shape = needs.group_shape[groups]
    bulky = census.accepts[shape].T @ (needs.group_count[groups] * (census.need[shape, 0] > 1))
    regret = np.bincount(census.worker_node, np.maximum(-pull, 0)[census.worker_job], len(census.capacity))
    cleared = np.zeros(len(regret), dtype=bool)
    for gpu_type, workers in enumerate(np.ceil(bulky * min(1, _MOST_CLEARED / max(bulky.sum(), 1))).tolist()):
        nodes = np.flatnonzero((census.node_type == gpu_type) & (regret < np.inf))
        cleared[nodes[np.argsort(regret[nodes], kind="stable")[: int(workers)]]] = True
    return census.worker_job[cleared[census.worker_node]]


def part_of(
    appraisal: Appraisal, census: Census, bids: Bids, chosen: Ints, tenants: Sequence[Tenant], room: Floats
) -> tuple[Appraisal, Ints]:
    """The jobs with `chosen` offers, on the nodes with `room` for them. Also where each of its offers came from."""
    offers, instance = appraisal.offers, appraisal.offers.instance
    stays = offers.stays[np.isin(offers.job[offers.stays], offers.job[chosen])]
    origin = np.unique(np.r_[chosen, stays, offers.afresh(stays)])
    starts = origin[~offers.kept[origin]]
    menus: dict[int, list[int]] = {}
    for job, plan in zip(offers.job[starts].tolist(), offers.plan[starts].tolist()):
        menus.setdefault(job, []).append(plan)
    jobs = [
        replace(job, profile=job.name, plans=None, workers=None, guaranteed=False, min_throughput=promised or None)
        for job, promised in zip(map(instance.jobs.__getitem__, menus), bids.guarantee[list(menus)].tolist())
    ]
    profiles = {job.name: [offers.plans[each] for each in menu] for job, menu in zip(jobs, menus.values())}
    groups, _ = items_of(offers.needs.group_start, offers.plan[starts])
    fewest_gpus = min(census.need[offers.needs.group_shape[groups], 0].min(), 1)
    useful = np.flatnonzero(_hosts_of(census, offers.job[stays]) | (room[:, 0] >= fewest_gpus))
    left = np.where(room > ROUNDING * census.capacity, room, 0)[useful].tolist()
    nodes = [
        replace(instance.nodes[node], resources=dict(zip(census.resources, amounts)), used={}, used_devices=())
        for node, amounts in zip(useful.tolist(), left)
    ]
    part = with_fields(instance, nodes=nodes, jobs=jobs, profiles=profiles, tenants=tenants, max_reservations=0)
    overdue = None if appraisal.overdue is None else appraisal.overdue[list(menus)]
    return Appraisal(list_offers(part), appraisal.values[origin], overdue), origin


def _hosts_of(census: Census, jobs: Ints) -> Flags:
    return np.bincount(census.worker_node, np.isin(census.worker_job, jobs), len(census.capacity)) > 0
