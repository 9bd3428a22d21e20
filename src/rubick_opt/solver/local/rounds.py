"""A local round from start to finish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from rubick_opt.arrays import Flags, Floats, Ints, items_of
from rubick_opt.objectives.catalogue import Appraisal
from rubick_opt.objectives.offers import list_offers
from rubick_opt.problem.decision import Decision, Price, relative_gap
from rubick_opt.problem.drafting import assign, conclude
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.quotas import Account, list_accounts
from rubick_opt.problem.records import with_fields
from rubick_opt.solver.admission.shares import has_fair_share
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.local.bidding import Bids, bid
from rubick_opt.solver.local.census import Census, take_census
from rubick_opt.solver.local.part import offers_in_doubt, part_of
from rubick_opt.solver.presolve.cluster import slots
from rubick_opt.solver.presolve.problem import compile_problem
from rubick_opt.solver.report.decoding import list_waiting
from rubick_opt.solver.report.obstacles import Obstacles
from rubick_opt.solver.search.incumbent import keep_running
from rubick_opt.solver.solve import Round, solve_appraised

LEAST_JOBS = 1000  # with fewer, a full round is about as quick
LOCAL_GAP = 0.005  # half of what a full round aims at, since that one usually does far better than its aim
_TRIES = 3


@dataclass(frozen=True)
class LocalRound:
    appraisal: Appraisal
    part: Instance
    decision: Decision  # for the part; all other jobs stay or wait
    objective: float  # of the whole, like the bound
    bound: float
    prices: tuple[Price, ...]

    def whole(self) -> Decision:
        """The decision for every job, which takes longer to write out than to find."""
        offers, instance, part = self.appraisal.offers, self.appraisal.offers.instance, self.decision
        placed, opened = {entry.job: entry for entry in part.assignments}, {job.name for job in self.part.jobs}
        for at in offers.stays.tolist():
            job = instance.jobs[offers.job[at]]
            if job.running and job.name not in opened:
                placed[job.name] = assign(job, offers.plans[offers.plan[at]], (), kept=True)
        waiting, others = [], [replace(job, running=None) for job in instance.jobs if job.name not in placed]
        if others:
            theirs = list_offers(with_fields(instance, jobs=others))
            problem = compile_problem(Appraisal(theirs, theirs.throughput))
            outbid = "Waiting: other jobs gain more from the room that it needs, or would lose more by a stop."
            why = Obstacles(theirs, problem, keep_running(problem).snapshot(), ("outbid", outbid))
            stopped = {entry.job for entry in part.waiting if entry.action == "preempt"}
            waiting = [
                replace(each, action="preempt") if each.job in stopped else each
                for each in list_waiting(why, Clock(math.inf))
            ]
        return conclude(
            instance,
            [placed[job.name] for job in instance.jobs if job.name in placed],
            waiting,
            objective_name=part.objective_name or "",
            objective=self.objective,
            bound=self.bound,
            levels_proven=True,
            stopped_by="gap",
            prices=self.prices,
        )


def decide_locally(
    appraisal: Appraisal, name: str, prices: Sequence[Price], gap: float, clock: Clock
) -> LocalRound | None:
    """None unless every job gets what it is owed, no job that waits could fit, and the gap is proven."""
    offers, instance = appraisal.offers, appraisal.offers.instance
    accounts = list_accounts(instance)
    has_limits = any(each.borrowing_limit is not None or each.max_jobs is not None for each in instance.tenants)
    if has_limits or has_fair_share(instance) or instance.reservations:
        return None
    if instance.max_disturbed_jobs is not None or offers.ceilings:
        return None
    if (census := take_census(offers)) is None:
        return None
    bids = bid(appraisal, census, accounts, prices)
    chosen = offers_in_doubt(appraisal, census, bids) if bids.bound > -math.inf else None
    for _ in range(_TRIES):
        if chosen is None or not len(chosen):
            return None
        frozen = np.ones(len(instance.jobs), dtype=bool)
        frozen[offers.job[chosen]] = False
        staying = offers.stays[frozen[offers.job[offers.stays]]]
        spare = _spare_gpus(appraisal, bids, accounts, staying)
        if (spare < 0).any():
            return None
        limits = dict(zip([each.tenant for each in accounts], spare.tolist()))
        tenants = [replace(each, max_gpus=limits.get(each.name)) for each in instance.tenants]
        part, origin = part_of(appraisal, census, bids, chosen, tenants, census.room_beside(frozen))
        # The part may use up a share of the gap that the whole is allowed.
        aim = gap / 4 * bids.bound / max(bids.bound - float(appraisal.values[staying].sum()), 1e-9 * bids.bound, 1e-300)
        solved = solve_appraised(part, name, clock, min(aim, 0.2))
        taken = solved.problem.offer[solved.result.solution.choice]
        taken = np.r_[staying, origin[taken[taken >= 0]]]
        objective, runs = (
            float(appraisal.values[taken].sum()),
            np.bincount(offers.job[taken], minlength=len(frozen)) > 0,
        )
        is_owed = (bids.must_run & ~runs).any() or (bids.reduced[taken] == -np.inf).any()
        if is_owed or relative_gap(objective, bids.bound) > gap:
            return None
        fitting = _may_still_fit(appraisal, census, bids, solved, ~runs, _spare_gpus(appraisal, bids, accounts, taken))
        if not len(fitting := np.setdiff1d(fitting, origin)):
            bound = max(bids.bound, objective)
            return LocalRound(appraisal, part.offers.instance, solved.decision, objective, bound, tuple(prices))
        chosen = np.r_[chosen, fitting[np.argsort(-bids.reduced[fitting], kind="stable")[: len(chosen)]]]
    return None


def _spare_gpus(appraisal: Appraisal, bids: Bids, accounts: Sequence[Account], taken: Ints) -> Floats:
    offers = appraisal.offers
    return np.array([each.limit for each in accounts]) - offers.gpus[taken] @ bids.charged[offers.job[taken]]


def _may_still_fit(
    appraisal: Appraisal, census: Census, bids: Bids, solved: Round, waits: Flags, spare: Floats
) -> Ints:
    """Offers of waiting jobs. The others are proven not to fit in what is left."""
    offers, cluster = appraisal.offers, solved.problem.cluster
    nodes, free = solved.offers.instance.nodes, cluster.unpack(solved.result.solution.free)
    roomy = np.flatnonzero(free[:, 0] >= 1)
    room = np.zeros((len(roomy), len(census.resources)))
    room[:, [census.resources.index(name) for name in cluster.resources]] = free[roomy] * cluster.unit * (1 + 1e-9)
    types = [census.gpu_types.index(nodes[node].gpu_type) for node in roomy.tolist()]
    # The part's nodes may be only those with a GPU to give, which say nothing of workers that need none.
    holds = np.where(census.need[:, 0] > 0, (slots(census.need, room) * census.accepts[:, types]).sum(axis=1), np.inf)
    needs = offers.needs
    fits = np.logical_and.reduceat(holds[needs.group_shape] >= needs.group_count, needs.group_start[:-1])
    at, _ = items_of(offers.start, np.flatnonzero(waits))
    at = at[fits[offers.plan[at]] & (bids.reduced[at] > -np.inf) & ~offers.kept[at]]
    at = at if appraisal.declined is None else at[~appraisal.declined[at]]
    return at[(offers.gpus[at, None] * bids.charged[offers.job[at]] <= spare + 1e-9).all(axis=1)]
