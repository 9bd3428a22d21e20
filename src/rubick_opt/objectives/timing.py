"""When each offer would finish its job."""

from dataclasses import dataclass

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Offers

# Job sizes are heavy-tailed, so a job of unknown size that has run for a while will on average run far longer.
_LEFT_PER_DONE = 2.5
_FIRST_GUESS = 1 / 240  # of the horizon, at its fastest


@dataclass(frozen=True)
class Timing:
    told_share: float  # of the jobs, whose remaining work was given
    is_sized: Flags  # per job: whether its remaining work was given or estimated
    restart_seconds: Floats  # per job
    sunk_seconds: Floats  # per job: the part of its last start that is over
    fresh_seconds: Floats  # per offer: to finish, if it had to start
    finish_seconds: Floats  # per offer: to finish, counting what is left of its start


def timing_of(offers: Offers) -> Timing:
    work = offers.per_job("remaining_work")
    told_share = float((~np.isnan(work)).mean())
    if told_share < 1:
        work = np.where(np.isnan(work), offers.per_job("estimated_work"), work)
    is_sized = ~np.isnan(work)
    if not is_sized.all():
        first_guess = _FIRST_GUESS * offers.instance.horizon_seconds * offers.fastest
        work = np.where(is_sized, work, _LEFT_PER_DONE * offers.per_job("done_work") + first_guess)
    restart = offers.per_job("restart_seconds")
    sunk = np.maximum(restart - offers.per_running("ready_in_seconds"), 0)
    fresh = offers.spread(work) / offers.throughput
    fresh += offers.spread(restart)
    finish = fresh.copy()
    finish[offers.stays] -= sunk[offers.job[offers.stays]]
    return Timing(told_share, is_sized, restart, sunk, fresh, finish)
