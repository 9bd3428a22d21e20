"""The `cost` objective: the least money per unit of work."""

from functools import cache

import numpy as np

from rubick_opt.objectives.offers import Floats, Offers
from rubick_opt.objectives.throughput import reward_staying
from rubick_opt.objectives.timing import Timing
from rubick_opt.problem.instance import WorkerGroup
from rubick_opt.problem.pricing import hourly_cost, price_tier


def cost(offers: Offers, timing: Timing) -> Floats:
    """Weight x the job's least cost ÷ its cost under this offer."""
    hourly = _hourly_costs(offers)
    # Free nodes cost a trifle, so that jobs still finish there sooner rather than later.
    hourly += 1e-3 * (hourly.max() or 1) * (offers.gpus + 0.1) / (offers.gpus.max() + 0.1)
    is_sized = offers.spread(timing.is_sized)
    fresh, bill = (
        hourly * np.where(is_sized, each + 1e-3, 1 / offers.throughput)
        for each in (timing.fresh_seconds, timing.finish_seconds)
    )
    least = offers.least(np.where(offers.kept, np.inf, fresh))
    values = offers.spread(offers.per_job("weight")) * np.minimum(offers.spread(least) / bill, 2)
    return reward_staying(offers, values, timing.sunk_seconds * ~timing.is_sized)


def _hourly_costs(offers: Offers) -> Floats:
    """A kept job pays for its own nodes, and any other offer for the dearest that it may land on."""
    nodes = {node.name: node for node in offers.instance.nodes}
    kinds = {(n.gpu_type, n.price_per_hour, *n.resources.items()): n for n in nodes.values()}.values()

    @cache
    def dearest(ceiling: float, types: tuple[str, ...], *needs: tuple[str, float]) -> float:
        group = WorkerGroup(dict(needs))
        suited = [n for n in kinds if (not types or n.gpu_type in types) and price_tier(n) <= ceiling]
        fitting = [n for n in suited if all(n.resources.get(name, 0) >= amount for name, amount in needs)]
        return max([hourly_cost(node, group) for node in fitting], default=np.inf)

    by_plan = np.array([
        sum([group.count * dearest(ceiling, group.gpu_types, *group.resources.items()) for group in plan.workers])
        for plan, ceiling in zip(offers.plans, offers.ceilings)
    ])  # fmt: skip
    hourly = np.minimum(by_plan, 10 * by_plan.max(where=by_plan < np.inf, initial=0.1))[offers.plan]
    for at in offers.stays.tolist():
        running, plan = offers.instance.jobs[offers.job[at]].running, offers.plans[offers.plan[at]]
        hosts = zip(running.nodes if running else (), plan.each_worker)
        hourly[at] = sum([hourly_cost(nodes[name], group) for name, group in hosts if name in nodes])
    return hourly
