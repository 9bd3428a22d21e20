"""First in, first out, with backfill that never delays the head of the queue. Nothing is preempted."""

import math
from collections.abc import Collection

from rubick_opt.policies.requests import as_requested, consolidated, ready_in_seconds, whole_gpus
from rubick_opt.policies.turn import Turn
from rubick_opt.problem.instance import Job, Plan


def fifo(turn: Turn) -> None:
    placer, head = turn.placer, None
    last = turn.state.copy()
    turn.state.clear()
    idle_gpus = sum(placer.free().values())
    for job in sorted(turn.instance.jobs, key=lambda job: (-job.priority, not job.running, -job.age_seconds)):
        if placer.plan_of(job):
            continue
        plans = consolidated(as_requested(turn, job))
        start = head.overtake if head else placer.place
        if plan := next((plan for plan in plans if whole_gpus(plan) <= idle_gpus and start(job, plan)), None):
            idle_gpus -= whole_gpus(plan)
        elif not head and plans:
            head = _make_head(turn, job, plans, last.get(job.name, ()))
    if head:
        turn.state[head.job.name] = [job.name for job in head.awaited]


class _Head:
    """The first job that has no room, and the jobs after whose end it is sure to have it."""

    def __init__(self, turn: Turn, job: Job, plans: list[Plan], awaited: list[Job]) -> None:
        self._placer, self._plans, self.job, self.awaited = turn.placer, plans, job, awaited
        self._starts_in_seconds = max([_seconds_left(turn, each) for each in awaited], default=0.0)
        self._turn, self._claimed = turn, {name for each in awaited for name in turn.placer.nodes_of(each)}

    def overtake(self, job: Job, plan: Plan) -> bool:
        """Start a later job if it ends before the head can start, or takes nothing that the head will need."""
        placer, mark = self._placer, self._placer.mark()
        if not placer.place(job, plan):
            return False
        if _seconds_left(self._turn, job) <= self._starts_in_seconds < math.inf:
            self.awaited.append(job)
            return True
        if self._still_fits():
            return True
        placer.undo(mark)
        free = placer.free()
        elsewhere = sorted([name for name in free if name not in self._claimed], key=free.__getitem__)
        if placer.place(job, plan, nodes=elsewhere) and self._still_fits():
            return True
        placer.undo(mark)
        return False

    def _still_fits(self) -> bool:
        return self._placer.in_the_way(self.job, self._plans, self.awaited) is not None


def _make_head(turn: Turn, job: Job, plans: list[Plan], awaited_before: Collection[str]) -> _Head | None:
    """It goes on waiting for the same jobs, so its start only comes nearer. None if it would not fit by itself."""
    placer, free = turn.placer, turn.placer.free()

    def turn_to_end(other: Job) -> tuple[bool, float, tuple[float, str]]:
        emptiest_node = min([(-free[name], name) for name in placer.nodes_of(other)])
        return other.name not in awaited_before, _seconds_left(turn, other), emptiest_node

    awaited = placer.in_the_way(job, plans, sorted(filter(placer.plan_of, turn.instance.jobs), key=turn_to_end))
    return None if awaited is None else _Head(turn, job, plans, awaited)


def _seconds_left(turn: Turn, job: Job) -> float:
    """Until a placed job ends, by its time limit or its known work. An estimate is no promise, so it does not count."""
    plan, running = turn.placer.plan_of(job), job.running if turn.placer.is_kept(job) else None
    ends = [math.inf]
    if job.time_limit_seconds is not None:
        ends.append(max(0.0, job.time_limit_seconds - (running.elapsed_seconds if running else 0.0)))
    if plan and job.remaining_work is not None:
        ends.append(job.remaining_work / plan.throughput)
    return ready_in_seconds(turn, job) + min(ends)
