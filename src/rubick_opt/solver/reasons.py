"""Why each waiting job waits."""

from functools import cache

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints
from rubick_opt.objectives.offers import Offers
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.coverage import BORROWER
from rubick_opt.solver.levels import Result
from rubick_opt.solver.obstacles import Obstacles, Reason, gpus_of, possible
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.shortfall import shortfall


def going_prices(result: Result, options: Ints) -> Floats:
    """What the resources of these options cost, in the problem's scale."""
    column, row, amount = result.relaxation.entries(options)
    charged = amount * result.quote.prices[row] * (row < result.relaxation.first_floor)
    return np.bincount(column, charged, len(options)).astype(float)


class Reasons(Obstacles):
    def __init__(self, offers: Offers, problem: Problem, result: Result) -> None:
        super().__init__(offers, problem, result.solution)
        self._result, self._any_covered = result, (problem.distance < BORROWER).any()

    def of(self, jobs: Ints, clock: Clock) -> list[Reason]:
        """A job's reason speaks of its option that came closest to being bought."""
        problem, offers, quote = self.problem, self.offers, self._result.quote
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
        lack, at_limit, closed = cache(self._lack), cache(self._at_limit), cache(self._closed)
        gpus, reasons = problem.layouts.gpus.tolist(), list[Reason]()
        for job, fits, is_outbid, is_outranked, plan, layout, bill, held, value, price in zip(
            *(c.tolist() for c in columns)
        ):
            name = offers.plans[plan].name
            if obstacle := self._obstacle(job, fits):
                reasons.append(obstacle)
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
        problem, relaxation, choice = self.problem, self._result.relaxation, self.solution.choice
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
        limit = self.offers.instance.max_disturbed_jobs
        if is_outranked:
            uncovered = ", covered by a quota as it is not" * bool(
                self._any_covered and self.problem.distance[job] == BORROWER
            )
            return f". Jobs that are protected, guaranteed{uncovered} or of no lower priority hold the rest"
        return f". max_disturbed_jobs is {limit}" if self.problem.ranking.must_keep else ""

    def _at_limit(self, bill: int) -> str:
        table, payers, held = self.problem.bill_table, self.problem.payers, self.solution.held
        for item in range(*table.start[bill : bill + 2]):
            index = table.account[item]
            if held[index] + table.gpus[item] > payers.limit[index]:
                tenant, gpu_type, limit = payers.accounts[index]
                return f"tenant {tenant!r} holds {held[index]:g} of its {limit:g} {gpus_of(gpu_type)}"
        return ""

    def _lack(self, plan: int, layout: int, some_closed: bool) -> str:
        problem = self.problem
        return shortfall(
            self.offers.plans[plan], layout, problem.layouts, problem.cluster, self._free, "free", some_closed
        )
