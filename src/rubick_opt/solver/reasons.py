"""Why each waiting job waits."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Ints, Offers
from rubick_opt.problem.access import obstacle
from rubick_opt.problem.decision import Cause
from rubick_opt.problem.instance import Plan
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.coverage import BORROWER
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.devices import new_packing
from rubick_opt.solver.fitting import GRACE_SECONDS, find_surely
from rubick_opt.solver.levels import Result
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.shortfall import shortfall, unknown_name

Reason = tuple[Cause, str]

_PLANS_NAMED = 3


def possible(problem: Problem, options: Ints, clock: Clock) -> Flags:
    """Which of these options may fit the empty cluster. The others are proven not to."""
    cluster, starts, layouts = problem.cluster, problem.layouts.group_start, problem.layout[options]
    # Compilation has settled this for one group of workers, unless it had to blur the nodes.
    blurred = (cluster.kind_capacity[cluster.kind] != cluster.capacity).any()
    doubtful = starts[layouts + 1] - starts[layouts] > (0 if blurred else 1)
    fits = ~doubtful & (problem.offer[options] >= 0)
    if doubtful.any():
        empty = new_packing(problem, Demand(problem, problem.idle))
        distinct, position = np.unique(layouts[doubtful], return_inverse=True)
        clock = clock.at_least(GRACE_SECONDS)
        found = [find_surely(empty, layout, clock) for layout in distinct.tolist()]
        fits[doubtful] = np.array([bool(each.hosts) or not each.is_certain for each in found])[position]
    return fits


def going_prices(result: Result, options: Ints) -> Floats:
    """What the resources of these options cost, in the problem's scale."""
    column, row, amount = result.relaxation.entries(options)
    charged = amount * result.quote.prices[row] * (row < result.relaxation.first_floor)
    return np.bincount(column, charged, len(options)).astype(float)


def _gpus_of(gpu_type: str | None) -> str:
    return f"{gpu_type} GPUs" if gpu_type else "GPUs"


class Reasons:
    def __init__(self, offers: Offers, problem: Problem, result: Result) -> None:
        self._offers, self._problem, self._result = offers, problem, result
        self._instance, self._any_covered = offers.instance, (problem.distance < BORROWER).any()

    def of(self, jobs: Ints, clock: Clock) -> list[Reason]:
        """A job's reason speaks of its option that came closest to being bought."""
        problem, offers, quote = self._problem, self._offers, self._result.quote
        cohorts, position = np.unique(problem.cohort[jobs], return_inverse=True)
        options, owner = problem.options_of(cohorts)
        bid = np.where(possible(problem, options, clock), np.maximum(quote.reduced[options], -1e300), -np.inf)
        best = np.maximum.reduceat(bid, np.searchsorted(owner, np.arange(len(cohorts))))
        ties = np.flatnonzero(bid == best[owner])
        closest = np.zeros(len(cohorts), dtype=np.intp)
        closest[owner[ties]] = options[ties]

        worth, cost = problem.worth[closest], going_prices(self._result, closest)
        lacks, outranked = self._shortage(closest)
        outbid = lacks & ~outranked & (problem.ranking.standing[closest] == 0)
        member = problem.member[cohorts]
        columns = (
            member,
            np.isfinite(best),
            outbid,
            outranked,
            offers.plan[problem.offer[closest]],
            problem.layout[closest],
            problem.bill_table.of_option[closest],
            problem.sorts.job_pass[member],
            worth * problem.scale,
            cost * problem.scale,
        )
        never, lack = cache(self._never), cache(self._lack)
        at_limit, closed = cache(self._at_limit), cache(self._closed)
        gpus, reasons = problem.layouts.gpus.tolist(), list[Reason]()
        for job, fits, is_outbid, is_outranked, plan, layout, bill, held, value, price in zip(
            *(c.tolist() for c in columns)
        ):
            name = offers.plans[plan].name
            if self._instance.jobs[job].held:
                reasons.append(("held", "Held: it may not start until `held` is lifted."))
            elif not fits:
                reasons.append(
                    never(problem.variants.first[job], problem.variants.count[job], problem.payers.of_job[job], held)
                )
            elif is_outbid:
                bids = f"plan {name!r} ({gpus[layout]:g} gpu) is worth {value:.4g}"
                if value < price * (1 - 1e-6):
                    bids += f", at a going price of {price:.4g}"
                else:  # prices are for slivers of room, and jobs come whole
                    bids += ", no more than the whole jobs that it would displace"
                reasons.append(("outbid", f"Outbid: {bids}{'; ' + at_limit(bill) if at_limit(bill) else ''}."))
            elif at_limit(bill):
                reasons.append(
                    ("no_room", f"Does not fit now: plan {name!r} needs {gpus[layout]:g} gpu, but {at_limit(bill)}.")
                )
            else:
                note, reserved = closed(held, offers.plans[plan].workers[0].gpu_types)
                holders = self._who_holds_the_rest(job, is_outranked)
                text = f"plan {name!r} {lack(plan, layout, bool(note))}{note}{holders}."
                reasons.append(
                    ("held", f"Held back: {text}")
                    if reserved >= gpus[layout] > 0
                    else ("no_room", f"Does not fit now: {text}")
                )
        return [reasons[i] for i in position.tolist()]

    def _shortage(self, options: Ints) -> tuple[Flags, Flags]:
        """Whether the free room is too small even in one piece, and whether all that is for sale is too."""
        problem, relaxation, choice = self._problem, self._result.relaxation, self._result.solution.choice
        standing, rows = problem.ranking.standing, len(relaxation.capacity)
        ranks, rank = np.unique(np.maximum(standing[options], 1), return_inverse=True)
        job, row, amount = relaxation.entries(choice)
        held_by = np.bincount(
            ranks.searchsorted(standing[choice[job]], "right") * rows + row, amount, (len(ranks) + 1) * rows
        )
        room = relaxation.capacity - held_by.reshape(len(ranks) + 1, rows)[::-1].cumsum(axis=0)[::-1]
        room[0, [i for i, each in enumerate(relaxation.supply.names) if each.bundle]] = np.inf
        room[:, relaxation.first_floor :] = np.inf
        column, row, amount = relaxation.entries(options)
        lacks, outranked = (amount > room[at, row] + 1e-9 for at in (0, rank[column] + 1))
        return np.bincount(column, lacks, len(options)) > 0, np.bincount(column, outranked, len(options)) > 0

    def _who_holds_the_rest(self, job: int, is_outranked: bool) -> str:
        limit = self._instance.max_disturbed_jobs
        if is_outranked:
            uncovered = ", covered by a quota as it is not" * bool(
                self._any_covered and self._problem.distance[job] == BORROWER
            )
            return f". Jobs that are protected, guaranteed{uncovered} or of no lower priority hold the rest"
        return f". max_disturbed_jobs is {limit}" if self._problem.ranking.must_keep else ""

    def _at_limit(self, bill: int) -> str:
        table, payers, held = self._problem.bill_table, self._problem.payers, self._result.solution.held
        for item in range(*table.start[bill : bill + 2]):
            index = table.account[item]
            if held[index] + table.gpus[item] > payers.limit[index]:
                tenant, gpu_type, limit = payers.accounts[index]
                return f"tenant {tenant!r} holds {held[index]:g} of its {limit:g} {_gpus_of(gpu_type)}"
        return ""

    def _lack(self, plan: int, layout: int, some_closed: bool) -> str:
        problem = self._problem
        return shortfall(
            self._offers.plans[plan], layout, problem.layouts, problem.cluster, self._free, "free", some_closed
        )

    def _closed(self, held: int, gpu_types: Sequence[str]) -> tuple[str, float]:
        """A note on the nodes of these types that a pass does not open, and the free GPUs that reservations keep."""
        sorts = self._problem.sorts
        shut = [
            t
            for t, name in enumerate(sorts.gpu_types)
            if t not in sorts.admitted[held] and (name in gpu_types or not gpu_types)
        ]
        nodes = np.flatnonzero(np.isin(sorts.node_type, shut)).tolist() if shut else []
        why = {
            gate: obstacle(sorts.passes[held], gate, self._instance.reservations) or ""
            for gate in {sorts.gates[n] for n in nodes}
        }
        counts = Counter(why[sorts.gates[node]] for node in nodes)
        note = ", ".join(f"{count} node{'s' * (count > 1)} {words}" for words, count in counts.most_common(3))
        reserved = [node for node in nodes if why[sorts.gates[node]].startswith("kept by")]
        return f"; closed to it: {note}" if note else "", self._free[reserved, 0].sum()

    def _never(self, first: int, count: int, payer: int, held: int) -> Reason:
        problem = self._problem
        cluster, payers = problem.cluster, problem.payers
        plans: dict[str, tuple[Plan, int]] = {}
        for variant in range(first, first + count):
            plan = problem.variants.all[variant][0]
            plans.setdefault(plan.name, (plan, int(problem.variant_layout[variant])))
        unknown = {name: unknown_name(plan, cluster) for name, (plan, _) in plans.items()}
        parts = []
        for name in sorted(plans, key=lambda each: (not unknown[each], plans[each][0].gpus))[:_PLANS_NAMED]:
            plan, layout = plans[name]
            why = unknown[name]
            for index, gpus in problem.bills[payer * problem.bills.width + problem.bills.signature[layout]]:
                if not why and gpus > payers.limit[index]:
                    tenant, gpu_type, limit = payers.accounts[index]
                    why = f"needs {gpus:g} {_gpus_of(gpu_type)}, but tenant {tenant!r} may hold {limit:g}"
            if not why:
                note, _ = self._closed(held, plan.workers[0].gpu_types)
                why = shortfall(plan, layout, problem.layouts, cluster, cluster.capacity, "to give", bool(note)) + note
            parts.append(f"plan {name!r} {why}")
        if len(plans) > _PLANS_NAMED:
            parts.append(f"nor do its {len(plans) - _PLANS_NAMED} other plans fit")
        return "never_fits", f"Can never fit: {'; '.join(parts)}."

    @cached_property
    def _free(self) -> Floats:
        return self._problem.cluster.unpack(self._result.solution.free)
