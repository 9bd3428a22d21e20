"""What a decision says about itself: its figures, what yielded, and its steps."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rubick_opt.problem.decision import OPTIMAL_GAP, Decision, Step, relative_gap
from rubick_opt.problem.errors import InvalidDecisionError
from rubick_opt.problem.instance import Instance, Job, Plan
from rubick_opt.problem.verification.ledger import SLACK, Ledger, Placed


def check_report(instance: Instance, decision: Decision, placed: Sequence[Placed]) -> None:
    entries = {entry.job: entry for entry in decision.assignments}
    unmet: set[str] = set()
    yielded: set[str | None] = set()
    disturbed = 0
    for job in instance.jobs:
        entry = entries.get(job.name)
        if (job.min_throughput or job.guaranteed) and (entry.throughput if entry else 0) < instance.guarantee_of(job):
            unmet.add(job.name)
        if job.running and not (entry and entry.action == "keep"):
            disturbed += 1
            young = job.running.elapsed_seconds < job.min_run_seconds
            if young or job.disruption == "none" or (job.disruption == "resize" and not entry):
                yielded.add(job.name)
    if instance.max_disturbed_jobs is not None and disturbed > instance.max_disturbed_jobs:
        yielded.add(None)
    if wrong := unmet.symmetric_difference(decision.unmet_guarantees):
        raise InvalidDecisionError(f"unmet_guarantees is wrong about job {min(wrong)!r}")
    for name in yielded.symmetric_difference(each.job for each in decision.overridden):
        raise InvalidDecisionError(f"overridden is wrong about {f'job {name!r}' if name else 'max_disturbed_jobs'}")
    _check_figures(instance, decision, placed)


def _check_figures(instance: Instance, decision: Decision, placed: Sequence[Placed]) -> None:
    objective, bound, gap = decision.objective, decision.bound, decision.gap
    if decision.objective_name == "throughput":
        worth = []
        for entry, job, plan in placed:
            spared = 0.0
            if job.running and entry.action == "keep":
                spared = (job.startup_seconds + (job.running.since_checkpoint_seconds or 0)) / instance.horizon_seconds
            reference = job.reference_throughput or min(instance.plans_of(job), key=_size_then_speed).throughput
            worth.append(job.weight * plan.throughput / reference * (1 + spared))
        if not math.isclose(objective, math.fsum(worth), rel_tol=1e-9):
            raise InvalidDecisionError(f"the objective is {math.fsum(worth)!r}, not {objective!r}")
    if bound is None or gap is None:
        if bound is not None or gap is not None or decision.status == "optimal":
            raise InvalidDecisionError("without a proof, bound and gap are both null and the status is 'feasible'")
    elif not (bound >= objective and math.isclose(gap, relative_gap(objective, bound), abs_tol=1e-9)):
        raise InvalidDecisionError(f"objective {objective!r}, bound {bound!r} and gap {gap!r} do not agree")
    elif decision.status == "optimal" and gap > OPTIMAL_GAP:
        raise InvalidDecisionError(f"the status is 'optimal', but the gap is {gap!r}")


def _size_then_speed(plan: Plan) -> tuple[float, float]:
    return plan.gpus, -plan.throughput


def check_steps(steps: Sequence[Step], placed: Sequence[Placed], ledger: Ledger, totals: Sequence[float]) -> None:
    """Every change has its step, a start follows all stops on its nodes, and in order no step passes a limit."""
    starts = {each.job.name: each for each in placed if each.entry.action != "keep"}
    kept = {each.job.name for each in placed}.difference(starts)
    stops = {job.name: job for job in ledger.instance.jobs if job.running and job.name not in kept}
    stop_id = {step.job: step.id for step in steps if step.action == "stop"}
    started = {step.job for step in steps if step.action == "start"}
    if len(steps) != len(stops) + len(starts) or stop_id.keys() != stops.keys() or started != starts.keys():
        raise InvalidDecisionError("the steps are not one stop per disturbed job and one start per job placed anew")
    leaving = defaultdict(list)
    for name, job in stops.items():
        for node in job.running.nodes if job.running else ():
            leaving[node].append(stop_id[name])
    for position, step in enumerate(steps):
        if step.id != position:
            raise InvalidDecisionError(f"step {position} is out of order")
        for earlier in step.after:
            if not 0 <= earlier < position:
                raise InvalidDecisionError(f"step {position} is out of order")
        for name in step.benefits:
            if name not in starts:
                raise InvalidDecisionError(f"step {step.id} cannot benefit {name!r}, which does not start")
        if step.action == "start":
            needed = [stop_id[step.job]] if step.job in stops else []
            for node in starts[step.job].entry.nodes:
                needed += leaving.get(node, ())
            if needed and not set(step.after).issuperset(needed):
                raise InvalidDecisionError(f"step {step.id} starts {step.job!r} before room is made for it")
    if stops and ledger.accounts:
        _check_limits_in_passing(steps, starts, stops, ledger, totals)


def _check_limits_in_passing(
    steps: Sequence[Step], starts: dict[str, Placed], stops: dict[str, Job], ledger: Ledger, totals: Sequence[float]
) -> None:
    """Walk back from the final state. An excess that was there before may linger, but no step may add to one."""
    # Only the limits that tenants state must hold between steps.
    room = [
        account.limit * SLACK + 1e-9 - total if account.jobs is None else math.inf
        for account, total in zip(ledger.accounts, totals)
    ]
    for step in reversed(steps):
        if step.action == "start":
            entry, job, plan = starts[step.job]
            for i, amount in ledger.charges(job, plan, entry.nodes):
                if amount and room[i] < 0:
                    raise InvalidDecisionError(
                        f"step {step.id} takes tenant {ledger.accounts[i].tenant!r} over its limit"
                    )
                room[i] += amount
        elif (running := (job := stops[step.job]).running) and (old := ledger.instance.plan_named(job, running.plan)):
            for i, amount in ledger.charges(job, old, running.nodes):
                room[i] -= amount
