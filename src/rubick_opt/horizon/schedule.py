"""The answer for a horizon, and its check, which shares no logic with the search."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from rubick_opt.horizon.terms import ROUNDING, Terms
from rubick_opt.problem.decision import StoppedBy
from rubick_opt.problem.drafting import WorkerDevices, assign, conclude, hold
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.verification import check_decision


class Booking(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A job's place in one slot. `nodes` and `devices` are per worker, as in an Assignment."""

    job: str
    plan: str
    nodes: tuple[str, ...]
    devices: WorkerDevices | None = None


class Schedule(msgspec.Struct, frozen=True):
    """No schedule on the same slots, with a restart charged in each, has a total utility above `bound`."""

    utility: float
    bound: float
    gap: float
    stopped_by: StoppedBy
    seconds: float
    slot_seconds: float
    slots: tuple[tuple[Booking, ...], ...]
    finish_seconds: Mapping[str, float]  # the end of each job's last slot
    left_out: tuple[str, ...]  # jobs that do not finish within the horizon earn nothing, and so get no slot

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))


def check_slots(terms: Terms, slots: Sequence[Sequence[Booking]]) -> tuple[float, dict[str, float]]:
    """Check each slot as a decision, and return the total utility and the time at which each job finishes."""
    instance = terms.instance
    index = {job.name: i for i, job in enumerate(instance.jobs)}
    plans = [{plan.name: plan for plan in instance.plans_of(job)} for job in instance.jobs]
    done, finish = dict.fromkeys(index, 0.0), dict[str, int]()
    for slot, bookings in enumerate(slots):
        assignments = []
        for each in bookings:
            job = index[each.job]
            plan = plans[job][each.plan]
            if slot < terms.first_slot[job] or each.job in finish:
                raise InvalidDecisionError(f"job {each.job!r} runs in slot {slot}, before it arrives or after it ends")
            assignments.append(assign(instance.jobs[job], plan, each.nodes, False, each.devices))
            done[each.job] += terms.progress(job, plan.throughput)
            if done[each.job] >= 1 - ROUNDING:
                finish[each.job] = slot
        booked = {each.job for each in bookings}
        waiting = [hold(job, "unassigned", "") for job in instance.jobs if job.name not in booked]
        check_decision(instance, conclude(instance, assignments, waiting, objective_name="horizon", objective=0.0))
    utility = math.fsum(terms.utility[index[name], slot] for name, slot in finish.items())
    return utility, {name: (slot + 1) * terms.slot_seconds for name, slot in finish.items()}
