"""How fast jobs really run, and what the scheduler is led to believe."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rubick_opt.problem.instance import Instance, Job, Plan
from rubick_opt.simulation.results import Settings


class Pace(NamedTuple):
    throughput: float
    communication: float  # the share of its time that a job loses to being spread


class Speeds:
    """`start` and `stop` return the pace of each running job for which it is new."""

    def __init__(self, instance: Instance, settings: Settings) -> None:
        self._instance = instance

    def start(self, job: Job, plan: Plan, nodes: Sequence[str]) -> dict[str, Pace]:
        """`job` and `plan` are the trace's own, and `nodes` has one name per worker."""
        return {job.name: Pace(plan.throughput, 0.0)}

    def stop(self, job: Job) -> dict[str, Pace]:
        return {}


def as_believed(instance: Instance, settings: Settings) -> Instance:
    """Each plan's throughput is off by its own log-normal factor, whose deviation is `speed_error`."""
    if not settings.speed_error:
        return instance
    rng = np.random.default_rng(settings.seed)

    def blurred(plans: Sequence[Plan]) -> tuple[Plan, ...]:
        factors = rng.lognormal(0, settings.speed_error, len(plans)).tolist()
        return tuple(replace(plan, throughput=plan.throughput * factor) for plan, factor in zip(plans, factors))

    profiles = {name: blurred(plans) for name, plans in instance.profiles.items()}
    jobs = [
        job if job.profile else replace(job, plans=blurred(instance.plans_of(job)), workers=None)
        for job in instance.jobs
    ]
    return instance.replace(profiles=profiles, jobs=jobs)
