"""What keeps a job from running whoever decides: being held, or having no plan that can fit."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints
from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.decision import Cause
from rubick_opt.problem.instance import Plan
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.demand import Demand
from rubick_opt.solver.devices import new_packing
from rubick_opt.solver.fitting import GRACE_SECONDS, find_surely
from rubick_opt.solver.packing import Solution
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.shortfall import shortfall, unknown_name

Reason = tuple[Cause, str]

NEVER = "Can never fit: "
PATIENT: Reason = "held", "Held back: a closer placement should come free soon, and would finish it sooner."
_LEFT_OUT: Reason = "unassigned", "The policy did not choose it."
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


def gpus_of(gpu_type: str | None) -> str:
    return f"{gpu_type} GPUs" if gpu_type else "GPUs"


class Obstacles:
    def __init__(self, offers: Offers, problem: Problem, solution: Solution, otherwise: Reason = _LEFT_OUT) -> None:
        self.offers, self.problem, self.solution, self._otherwise = offers, problem, solution, otherwise
        self._known: dict[tuple[int, ...], Reason] = {}

    def of(self, jobs: Ints, clock: Clock) -> list[Reason]:
        """Why each of these jobs waits, where no prices say more."""
        options, owner = self.problem.options_of(self.problem.cohort[jobs])
        fits = np.bincount(owner, possible(self.problem, options, clock)).tolist()
        return [self._obstacle(job, bool(can)) or self._otherwise for job, can in zip(jobs.tolist(), fits)]

    def _obstacle(self, job: int, fits: bool) -> Reason | None:
        if self.offers.instance.jobs[job].held:
            return "held", "Held: it may not start until `held` is lifted."
        if fits:
            return None
        problem, variants = self.problem, self.problem.variants
        kind = variants.first[job], variants.count[job], problem.payers.of_job[job], problem.sorts.job_pass[job]
        if kind not in self._known:
            self._known[kind] = self._never(*kind)
        return self._known[kind]

    def _closed(self, held: int, gpu_types: Sequence[str]) -> tuple[str, float]:
        """A note on the nodes of these types that a pass does not open, and the free GPUs that reservations keep."""
        sorts = self.problem.sorts
        if len(sorts.admitted[held]) == len(sorts.gpu_types):
            return "", 0.0
        words, at = sorts.gates.obstacles(sorts.passes[held])
        suits = np.array([name in gpu_types or not gpu_types for name in sorts.gpu_types])
        nodes = np.flatnonzero(suits[sorts.node_type])
        why, counts, reserved = at[sorts.gates.of_node[nodes]], Counter[str](), 0.0
        for index in dict.fromkeys(why.tolist()):
            if words[index]:
                counts[words[index]] += int((why == index).sum())
            if words[index].startswith("kept by"):
                reserved += self._free[nodes[why == index], 0].sum()
        note = ", ".join(f"{count} node{'s' * (count > 1)} {each}" for each, count in counts.most_common(3))
        return f"; closed to it: {note}" if note else "", reserved

    def _never(self, first: int, count: int, payer: int, held: int) -> Reason:
        problem = self.problem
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
                    why = f"needs {gpus:g} {gpus_of(gpu_type)}, but tenant {tenant!r} may hold {limit:g}"
            if not why:
                note, _ = self._closed(held, plan.workers[0].gpu_types)
                why = shortfall(plan, layout, problem.layouts, cluster, cluster.capacity, "to give", bool(note)) + note
            parts.append(f"plan {name!r} {why}")
        if len(plans) > _PLANS_NAMED:
            parts.append(f"nor do its {len(plans) - _PLANS_NAMED} other plans fit")
        return "never_fits", f"{NEVER}{'; '.join(parts)}."

    @cached_property
    def _free(self) -> Floats:
        return self.problem.cluster.unpack(self.solution.free)
