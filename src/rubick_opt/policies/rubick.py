"""Rubick (MLSys 2025), Algorithm 1: guarantees get their minRes, and then resources flow up the steepest curves."""

import heapq
import math
from collections.abc import Hashable, Sequence

from rubick_opt.policies.rubick_curves import CPU, GPU, WAITING, Curve, Point, given_up, slope
from rubick_opt.policies.turn import Turn
from rubick_opt.problem.instance import Job

USEFUL_SHARE = 0.97
_ATTEMPTS = 4  # choices of victims for one move


def rubick(turn: Turn, useful_share: float = USEFUL_SHARE) -> None:
    """A running job is reconfigured only while it has spent more than `useful_share` of its time outside restarts."""
    cluster = _Cluster(turn, useful_share)
    for index, curve in enumerate(cluster.curves):
        plan = cluster.points[index].plan
        if (plan.throughput if plan else 0.0) < curve.promise:
            any(cluster.take(index, point, (math.inf, math.inf), is_owed=True) for point in curve.least)
    cluster.climb()


class _Cluster:
    """Jobs are numbered in order of arrival."""

    def __init__(self, turn: Turn, useful_share: float) -> None:
        self._placer, shared = turn.placer, dict[Hashable, Curve]()
        self._jobs = sorted(turn.instance.jobs, key=lambda job: -job.age_seconds)
        self.curves = [_curve_of(turn, job, shared) for job in self._jobs]
        self.points = [WAITING] * len(self._jobs)
        self._losses: dict[int, tuple[float, float]] = {}  # of the jobs that could shrink
        self._idle_gpus = 0.0
        self._settled = {
            index
            for index, job in enumerate(self._jobs)
            if turn.placer.plan_of(job) and job.restarts * job.restart_seconds > (1 - useful_share) * job.run_seconds
        }
        for index, job in enumerate(self._jobs):
            self._note(index, self.curves[index].point(turn.placer.plan_of(job)))
        self._idle_gpus = sum(turn.placer.free().values())
        self._queue: list[tuple[int, float, int, int, int]] = []
        self._visits = [0] * len(self._jobs)

    def climb(self) -> None:
        """Try each rise of each job once, the steepest of all first."""
        tried: set[tuple[int, int]] = set()
        for index in range(len(self._jobs)):
            self._enqueue(index, 0)
        while self._queue:
            *_, index, visit, position = heapq.heappop(self._queue)
            if visit != self._visits[index]:
                continue
            here = self.points[index]
            point = self.curves[index].rises(here)[position].point
            bids = [slope(here, point, each) if point.size[each] > here.size[each] else 0.0 for each in (GPU, CPU)]
            if (index, id(point)) in tried or not self.take(index, point, bids):
                self._enqueue(index, position + 1)
            else:
                tried.add((index, id(point)))

    def take(self, index: int, point: Point, bids: Sequence[float], is_owed: bool = False) -> bool:
        """Move the job to this point, shrinking others that lose less per GPU or CPU than it bids."""
        placer, job, losses = self._placer, self._jobs[index], self._losses
        victims = [
            other
            for other, (per_gpu, per_cpu) in losses.items()
            if (per_gpu < bids[GPU] or per_cpu < bids[CPU])
            and other != index
            and (is_owed or other not in self._settled)
        ]
        victims.sort(key=lambda other: (*losses[other], -other))
        for _ in range(_ATTEMPTS):
            in_reach = self._idle_gpus + sum([self.points[each].size[GPU] for each in (index, *victims)])
            mark = placer.mark()
            if int(point.size[GPU]) > in_reach + 1e-9 or not point.plan:
                break
            if not placer.place(job, point.plan, evicting=[self._jobs[other] for other in victims]):
                break
            evicted = [other for other in reversed(victims) if not placer.plan_of(self._jobs[other])]
            shrunk = self._shrink(evicted)
            refusing = [other for other in evicted if not self._yields(other, shrunk[other], bids)]
            if not refusing:
                for other, to in {index: point, **shrunk}.items():
                    self._note(other, to)
                    self._settled.discard(other)
                    self._enqueue(other, 0)
                return True
            placer.undo(mark)
            victims = [other for other in victims if other not in refusing]
        return False

    def _shrink(self, evicted: Sequence[int]) -> dict[int, Point]:
        """Fit the evicted into what is left: first what is promised to them, and then the best that there is room for."""

        def first_fit(index: int, points: Sequence[Point]) -> Point:
            return next((p for p in points if p.plan and self._placer.place(self._jobs[index], p.plan)), WAITING)

        for index in evicted:
            if self.curves[index].promise:
                first_fit(index, self.curves[index].least)
        return {index: first_fit(index, self.curves[index].below(self.points[index])) for index in evicted}

    def _yields(self, index: int, to: Point, bids: Sequence[float]) -> bool:
        here = self.points[index]
        if self.curves[index].promise and not to.plan:
            return False
        resource = given_up(here, to)
        return bids[resource] == math.inf or slope(to, here, resource) < bids[resource]

    def _note(self, index: int, point: Point) -> None:
        self._idle_gpus -= point.size[GPU] - self.points[index].size[GPU]
        self.points[index] = point
        self._losses.pop(index, None)
        if point.plan and self._jobs[index].protection != "none":
            self._losses[index] = self.curves[index].losses(point)

    def _enqueue(self, index: int, position: int) -> None:
        self._visits[index] += 1
        rises = self.curves[index].rises(self.points[index])
        if position < len(rises) and index not in self._settled:
            heapq.heappush(self._queue, (*rises[position][:2], index, self._visits[index], position))


def _curve_of(turn: Turn, job: Job, shared: dict[Hashable, Curve]) -> Curve:
    """A best-effort job that has queued for `max_wait_seconds` is promised that it runs, at whatever speed."""
    plans, every = turn.placer.plans(job), turn.instance.plans_of(job)
    promise = turn.placer.guarantee_of(job)
    if not promise and job.age_seconds - job.run_seconds >= (turn.instance.max_wait_seconds or math.inf):
        promise = min([plan.throughput for plan in every])
    key = tuple(map(id, plans)), id(every), job.reference_throughput, promise, job.requested_plan if promise else None
    if key not in shared:
        reference = job.reference_throughput or min(every, key=lambda plan: (plan.gpus, -plan.throughput)).throughput
        request = next((plan for plan in every if plan.name == job.requested_plan), None)
        shared[key] = Curve(plans, reference, promise, request if promise else None)
    return shared[key]
