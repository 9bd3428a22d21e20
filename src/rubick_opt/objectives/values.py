"""The objectives. Each gives every offer a value of at least 0; waiting is worth 0.

Staying put must be worth at least as much as starting the same plan afresh: a job that lands on its own nodes is kept.
"""

import numpy as np

from rubick_opt.objectives.offers import Floats, Offers


def throughput(offers: Offers) -> Floats:
    """Weighted speed relative to each job's reference."""
    values = (offers.per_job("weight") / offers.reference_throughput)[offers.job] * offers.throughput
    return _reward_staying(offers, values)


def jct(offers: Offers) -> Floats:
    """Weight ÷ √(1 + time to finish ÷ patience): short jobs go first, and long ones still gain from speed."""
    horizon_seconds = offers.instance.horizon_seconds
    patience_seconds, first_guess_seconds = horizon_seconds / 3, horizon_seconds / 30
    # Job sizes are heavy-tailed, so a job of unknown size has about as much left as it has done.
    fastest = np.maximum.reduceat(offers.throughput, offers.start[:-1])
    guess = offers.per_job("done_work") + first_guess_seconds * fastest
    told = offers.per_job("remaining_work")
    remaining_work = np.where(np.isnan(told), guess, told)

    delay_seconds = offers.per_job("restart_seconds")[offers.job]
    ready_in_seconds = np.array([job.running.ready_in_seconds if job.running else 0 for job in offers.instance.jobs])
    kept = offers.kept
    delay_seconds[kept] = np.minimum(delay_seconds[kept], ready_in_seconds[offers.job[kept]])
    finish_seconds = delay_seconds + remaining_work[offers.job] / offers.throughput
    return _reward_staying(
        offers, offers.per_job("weight")[offers.job] / np.sqrt(1 + finish_seconds / patience_seconds)
    )


def _reward_staying(offers: Offers, values: Floats) -> Floats:
    """A job that stays is spared its restart and the work since its last checkpoint, as a share of the horizon."""
    unsaved_seconds = [job.running.since_checkpoint_seconds if job.running else 0 for job in offers.instance.jobs]
    spared = (offers.per_job("restart_seconds") + unsaved_seconds) / offers.instance.horizon_seconds
    values[offers.kept] *= 1 + spared[offers.job[offers.kept]]
    return values
