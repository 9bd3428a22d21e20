"""Why each waiting job waits, and what resources are worth."""

from functools import cache, cached_property

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Ints, Offers
from rubick_opt.problem.decision import Cause, Price
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.fitting import find_surely
from rubick_opt.solver.levels import Result
from rubick_opt.solver.packing import Packing
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.shortfall import shortfall, unknown_name

_PLANS_NAMED = 3


def list_prices(problem: Problem, result: Result) -> tuple[Price, ...]:
    cluster, relaxation = problem.cluster, result.relaxation
    prices = (result.quote.prices * problem.scale).tolist()
    per_unit = (cluster.full * cluster.unit).tolist()
    listed = [
        Price(
            cluster.resources[row.resource],
            price / per_unit[row.resource],
            gpu_types=tuple(cluster.types[each] for each in row.types),
            bundle=row.bundle,
            within=row.within,
        )
        for row, price in zip(relaxation.supply.names, prices)
        if price or not (row.bundle or row.resource)
    ]
    tenants = zip(problem.tenant_names[1:], prices[relaxation.first_tenant :])
    return (*listed, *(Price("gpu", price, tenant=name) for name, price in tenants if price))


class Reasons:
    def __init__(self, offers: Offers, problem: Problem, result: Result) -> None:
        self._offers, self._problem, self._result = offers, problem, result

    def of(self, jobs: Ints) -> list[tuple[Cause, str]]:
        """A job's reason speaks of its option that came closest to being bought."""
        problem, offers, quote = self._problem, self._offers, self._result.quote
        cohorts, position = np.unique(problem.cohort[jobs], return_inverse=True)
        options, owner = problem.options_of(cohorts)
        layout = problem.layout[options]
        possible = (problem.offer[options] >= 0) & self._possible(layout)
        bid = np.where(possible, np.maximum(quote.reduced[options], -1e300), -np.inf)
        best = np.maximum.reduceat(bid, np.searchsorted(owner, np.arange(len(cohorts))))
        ties = np.flatnonzero(bid == best[owner])
        closest = np.zeros(len(cohorts), dtype=np.intp)
        closest[owner[ties]] = options[ties]

        worth = problem.levels[-1][closest]
        cost = worth - quote.reduced[closest]
        outbid = (cost > 0) & (worth <= cost * (1 + 1e-3)) & self._could_be_bought(closest)
        member, layout = problem.member[cohorts], problem.layout[closest]
        columns = (
            np.isfinite(best), outbid, offers.menu[member], problem.tenant[member], offers.plan[problem.offer[closest]],
            problem.layouts.gpus[layout], worth * problem.scale, cost * problem.scale,
        )  # fmt: skip
        never, not_now = cache(self._explain_never), cache(self._explain_not_now)
        held, reasons = self._result.solution.held, []
        for fits, is_outbid, menu, tenant, plan, gpus, value, price in zip(*(column.tolist() for column in columns)):
            if not fits:
                reasons.append(never(menu, tenant))
                continue
            name, limit = offers.plans[plan].name, problem.limit[tenant]
            over = held[tenant] + gpus > limit
            quota = (
                f"tenant {problem.tenant_names[tenant]!r} holds {held[tenant]:g} of its {limit} GPUs" if over else ""
            )
            if is_outbid:
                text = f"Outbid: plan {name!r} ({gpus:g} gpu) is worth {value:.4g}, at a going price of {price:.4g}"
                reasons.append(("outbid", f"{text}; {quota}." if over else f"{text}."))
            elif over:
                reasons.append(("no_room", f"Does not fit now: plan {name!r} needs {gpus:g} gpu, but {quota}."))
            else:
                reasons.append(not_now(plan))
        return [reasons[i] for i in position.tolist()]

    def _could_be_bought(self, options: Ints) -> Flags:
        """Whether more weight would help: the room is neither free but in pieces, nor held under guarantees."""
        problem, relaxation, choice = self._problem, self._result.relaxation, self._result.solution.choice
        guaranteed = choice[problem.levels[0][choice] > 0] if len(problem.levels) > 1 else choice[:0]
        free, on_offer = (relaxation.capacity - relaxation.usage(taken) for taken in (choice, guaranteed))
        free[[i for i, row in enumerate(relaxation.supply.names) if row.bundle]] = np.inf
        free[relaxation.first_floor :] = on_offer[relaxation.first_floor :] = np.inf
        column, row, amount = relaxation.entries(options)
        lacks, barred = (np.bincount(column, amount > room[row] + 1e-9, len(options)) > 0 for room in (free, on_offer))
        return lacks & ~barred

    def _possible(self, layouts: Ints) -> Flags:
        """Compilation has already settled this for one group of workers, unless it had to blur the nodes."""
        cluster, starts = self._problem.cluster, self._problem.layouts.group_start
        blurred = (cluster.kind_capacity[cluster.kind] != cluster.capacity).any()
        doubtful = starts[layouts + 1] - starts[layouts] > (0 if blurred else 1)
        possible = ~doubtful
        fits = cache(lambda layout: find_surely(self._empty, layout) is not None)
        possible[doubtful] = [fits(layout) for layout in layouts[doubtful].tolist()]
        return possible

    def _explain_never(self, menu: int, tenant: int) -> tuple[Cause, str]:
        offers, problem = self._offers, self._problem
        cluster, limit = problem.cluster, problem.limit[tenant]
        unknown = {i: unknown_name(offers.plans[i], cluster) for i in range(*offers.menu_start[menu : menu + 2])}
        parts = []
        for index in sorted(unknown, key=lambda i: (not unknown[i], offers.plans[i].gpus))[:_PLANS_NAMED]:
            plan, gpus = offers.plans[index], offers.plans[index].gpus
            why = unknown[index]
            if not why and gpus > limit:
                why = f"needs {gpus:g} gpu, but tenant {problem.tenant_names[tenant]!r} may hold {limit}"
            why = why or shortfall(
                plan, problem.plan_layout[index], problem.layouts, cluster, cluster.capacity, "installed"
            )
            parts.append(f"plan {plan.name!r} {why}")
        if len(unknown) > _PLANS_NAMED:
            parts.append(f"nor do its {len(unknown) - _PLANS_NAMED} other plans fit")
        return "never_fits", f"Can never fit: {'; '.join(parts)}."

    def _explain_not_now(self, index: int) -> tuple[Cause, str]:
        problem, plan = self._problem, self._offers.plans[index]
        why = shortfall(plan, problem.plan_layout[index], problem.layouts, problem.cluster, self._free, "free")
        return "no_room", f"Does not fit now: plan {plan.name!r} {why}."

    @cached_property
    def _empty(self) -> Packing:
        return Packing(self._problem, Demand(self._problem, self._problem.idle))

    @cached_property
    def _free(self) -> Floats:
        return self._problem.cluster.unpack(self._result.solution.free)
