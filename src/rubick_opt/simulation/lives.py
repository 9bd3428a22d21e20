"""What really happens to one job."""

import math

from rubick_opt.problem.instance import Job, Plan
from rubick_opt.simulation.placements import Pace
from rubick_opt.simulation.results import Stint


class Life:
    def __init__(self, job: Job, submit_seconds: float) -> None:
        self.job, self.submit_seconds = job, submit_seconds
        self.finish_seconds: float | None = None
        self.done_work, self.total_work = job.done_work, job.done_work + (job.remaining_work or 0.0)
        self.stints: list[Stint] = []
        self.communication_seconds = self.cost = 0.0
        self.guarantee_kept = True
        # While it runs
        self.plan: Plan | None = None
        self.pace = Pace(0.0, 0.0)
        self.is_misjudged = False  # whether its pace differs from what the scheduler was last told
        self.ready_seconds = self.due_seconds = math.inf
        self._nodes: tuple[str, ...] = ()
        self._start_seconds = self._counted_seconds = self._price_per_hour = 0.0

    def start(self, plan: Plan, nodes: tuple[str, ...], now: float, price_per_hour: float) -> None:
        self.plan, self._nodes, self._start_seconds, self._price_per_hour = plan, nodes, now, price_per_hour
        self.ready_seconds = self._counted_seconds = now + self.job.startup_seconds

    def set_pace(self, pace: Pace, now: float) -> None:
        self.work_until(now)
        self.is_misjudged |= pace.throughput != self.pace.throughput
        self.pace = pace
        self.due_seconds = self._counted_seconds + max(0.0, self.total_work - self.done_work) / pace.throughput

    def work_until(self, now: float) -> None:
        if now > self._counted_seconds:
            self.done_work += (now - self._counted_seconds) * self.pace.throughput
            self.communication_seconds += (now - self._counted_seconds) * self.pace.communication
            self._counted_seconds = now

    def stop(self, now: float) -> None:
        if self.plan:
            self.work_until(now)
            self.cost += self._price_per_hour * (now - self._start_seconds) / 3600
            times = self._start_seconds, min(self.ready_seconds, now), now
            self.stints.append(Stint(self.job.name, self.plan.name, self._nodes, self.plan.gpus, *times))
        self.plan, self.is_misjudged, self.ready_seconds, self.due_seconds = None, False, math.inf, math.inf
