"""What a job asked for, for the policies that never resize one."""

from rubick_opt.policies.turn import Turn
from rubick_opt.problem.instance import Job, Plan


def requested_gpus(turn: Turn, job: Job) -> float:
    """Those of its `requested_plan`, or else the fewest that it can run on."""
    plans = turn.instance.plans_of(job)
    asked = next((plan.gpus for plan in plans if plan.name == job.requested_plan), None)
    return min([plan.gpus for plan in turn.placer.plans(job) or plans]) if asked is None else asked


def as_requested(turn: Turn, job: Job) -> list[Plan]:
    """Its plans with the GPUs that it asked for, or the nearest number that can start. The fastest comes first."""
    plans, asked = turn.placer.plans(job), requested_gpus(turn, job)
    sizes = [plan.gpus for plan in plans]
    nearest = min(sizes, key=lambda gpus: (abs(gpus - asked), gpus), default=None)
    return sorted([plan for plan, gpus in zip(plans, sizes) if gpus == nearest], key=lambda plan: -plan.throughput)
