"""The objectives by name, and what all of them must obey."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rubick_opt.objectives import values
from rubick_opt.objectives.offers import Floats, Offers, list_offers
from rubick_opt.plugins import find_function, name_of
from rubick_opt.problem.instance import Instance


@dataclass(frozen=True)
class Objective:
    name: str
    value_of: Callable[[Offers], ArrayLike]
    ages: bool = True  # whether a job that has waited too long goes first

    def appraise(self, instance: Instance) -> tuple[Offers, Floats]:
        """The instance must have a job."""
        offers = list_offers(instance, ages=self.ages)
        return offers, _checked(offers, self.value_of(offers), self.name)


ObjectiveLike = str | Callable[[Offers], ArrayLike] | Objective

OBJECTIVES = {
    each.name: each
    for each in (
        Objective("jct", values.jct),
        Objective("throughput", values.throughput, ages=False),
    )
}


def find_objective(objective: ObjectiveLike) -> Objective:
    if isinstance(objective, Objective):
        return objective
    if isinstance(objective, str) and objective in OBJECTIVES:
        return OBJECTIVES[objective]
    return Objective(name_of(objective), find_function("objective", objective, OBJECTIVES))


def _checked(offers: Offers, given: ArrayLike, name: str) -> Floats:
    worth = np.array(given, dtype=float)
    if worth.shape != offers.job.shape:
        raise ValueError(f"objective {name}: expected {len(offers.job)} values, one per offer, got shape {worth.shape}")
    if not (worth.min() >= 0 and worth.max() < np.inf):
        at = np.flatnonzero(~(np.isfinite(worth) & (worth >= 0)))[0]
        job, plan = offers.instance.jobs[offers.job[at]], offers.plans[offers.plan[at]]
        raise ValueError(
            f"objective {name}: job {job.name!r}, plan {plan.name!r}: expected a value of 0 or more, got {worth[at]}"
        )
    # A job that lands on its own nodes is kept, so staying must be worth as much as starting the same plan afresh.
    stays = np.flatnonzero(offers.kept)
    jobs = offers.job[stays]
    afresh = offers.start[jobs] + offers.plan[stays] - offers.menu_start[offers.menu[jobs]]
    worth[stays] = np.maximum(worth[stays], worth[afresh])
    return worth
