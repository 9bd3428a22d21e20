"""The time for which a job has run, for the policies that rank by it."""

from rubick_opt.policies.turn import Turn
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Job
from rubick_opt.problem.records import step


def seconds_run(turn: Turn, job: Job, policy: str) -> float:
    """Raises InstanceError, which names the field, for a job that has done work in no stated time."""
    seconds = max(job.run_seconds, job.running.elapsed_seconds if job.running else 0.0)
    if job.done_work and not seconds:
        raise InstanceError(
            f"{step('jobs', turn.instance.jobs.index(job), job)}.run_seconds: policy {policy} needs this field "
            f"of a job that has done_work"
        )
    return seconds
