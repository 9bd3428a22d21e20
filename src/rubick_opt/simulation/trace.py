"""A cluster, and the jobs that arrive at it over time."""

from dataclasses import dataclass

from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Amount, Instance, Many
from rubick_opt.problem.records import build, step


@dataclass(frozen=True)
class Trace:
    """Each job's `remaining_work` is its size, and its plans' throughputs are the true ones.

    Without `submit_seconds`, which has one time per job, all jobs arrive at 0.
    """

    instance: Instance
    submit_seconds: Many[float] = ()
    name: str = "trace"

    def __post_init__(self) -> None:
        jobs = self.instance.jobs
        times = build(tuple[Amount, ...], self.submit_seconds, "submit_seconds") or (0.0,) * len(jobs)
        if len(times) != len(jobs):
            raise InstanceError(f"submit_seconds: expected one time for each of {len(jobs)} jobs, got {len(times)}")
        for position, job in enumerate(jobs):
            if job.remaining_work is None:
                raise InstanceError(f"{step('jobs', position, job)}.remaining_work: a simulation needs each job's size")
        object.__setattr__(self, "submit_seconds", times)
